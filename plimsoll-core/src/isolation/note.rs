use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Something that a caller should know, although the run went ahead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// What it is about. Programs decide by this.
    pub kind: NoteKind,
    /// What happened and what to do, for people and models. The wording may change, and it may quote
    /// names that the code chose, so show it as text.
    pub text: String,
}

/// What a [`Note`] is about. The set is open: later releases and other backends add their own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NoteKind(Cow<'static, str>);

impl Note {
    /// A note of this kind.
    pub fn new(kind: NoteKind, text: impl Into<String>) -> Note {
        Note { kind, text: text.into() }
    }
}

impl NoteKind {
    /// A path or glob that was to be hidden matches nothing.
    pub const NOTHING_HIDDEN: NoteKind = NoteKind::new("nothing_hidden");
    /// Git tracks a hidden file, so the code can read its content from the repository.
    pub const HIDDEN_IN_GIT: NoteKind = NoteKind::new("hidden_in_git");
    /// A single file was granted as writable, so programs cannot replace it by a rename.
    pub const SINGLE_FILE_GRANT: NoteKind = NoteKind::new("single_file_grant");
    /// Another sandbox can write to the same folder, and file locks do not hold between the two.
    pub const SHARED_LOCKS: NoteKind = NoteKind::new("shared_locks");
    /// The memory limit was reached, and the sandbox's own files count against it.
    pub const FILES_IN_MEMORY: NoteKind = NoteKind::new("files_in_memory");
    /// Files, the lasting shell or the whole sandbox were lost.
    pub const STATE_LOST: NoteKind = NoteKind::new("state_lost");
    /// The command left processes running, and they were killed when it ended.
    pub const LEFTOVERS_KILLED: NoteKind = NoteKind::new("leftovers_killed");
    /// The daemons of earlier commands were killed, since the sandbox passed a limit.
    pub const DAEMONS_KILLED: NoteKind = NoteKind::new("daemons_killed");
    /// The command's user is only a name: every user of this sandbox owns all of its files.
    pub const USERS_PRETENDED: NoteKind = NoteKind::new("users_pretended");
    /// The session is a copy that has the original's files, and none of its processes.
    pub const FILES_ONLY: NoteKind = NoteKind::new("files_only");
    /// The image that the request was to save was not saved.
    pub const NOT_SAVED: NoteKind = NoteKind::new("not_saved");
    /// Changes to a writable grant were not written back to the host.
    pub const NOT_WRITTEN_BACK: NoteKind = NoteKind::new("not_written_back");

    /// A kind with this name.
    pub const fn new(name: &'static str) -> NoteKind {
        NoteKind(Cow::Borrowed(name))
    }

    /// The name that JSON uses.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Display for NoteKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
