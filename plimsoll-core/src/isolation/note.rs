use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::Setting;

/// Something that a caller should know, although the run went ahead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// What it is about. Programs decide by this.
    pub kind: NoteKind,
    /// What happened and what to do, for people and models. The wording may change, and it may quote
    /// names that the code chose, so show it as text.
    pub text: String,
    /// The smallest change that would allow what was denied, if one setting does. The code chose what to try, so
    /// decide before you apply it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<Fix>,
    /// Whether it tells what the host has outside the sandbox's view, so that it is for the caller alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reveals_host: bool,
}

/// One setting to add or to raise.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Fix {
    /// The name of a [`Setting`], such as `ro` or `allow_host`.
    pub setting: String,
    /// Its value, as the command's flag takes it. It is empty for a switch, and for a limit.
    pub value: String,
}

/// What a [`Note`] is about. The set is open: later releases and other backends add their own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NoteKind(Cow<'static, str>);

impl Note {
    /// A note of this kind.
    pub fn new(kind: NoteKind, text: impl Into<String>) -> Note {
        Note { kind, text: text.into(), fix: None, reveals_host: false }
    }

    /// Adds the setting that would allow what was denied.
    #[must_use]
    pub fn with_fix(self, setting: Setting, value: impl Into<String>) -> Note {
        Note { fix: Some(Fix { setting: setting.as_str().into(), value: value.into() }), ..self }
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
    /// The failed command tried a path that is out of view, hidden or read-only.
    pub const NOT_GRANTED: NoteKind = NoteKind::new("not_granted");
    /// The failed command tried to reach a host that is not allowed.
    pub const NO_NETWORK: NoteKind = NoteKind::new("no_network");
    /// The failed command made a system call that the filter refuses.
    pub const DENIED_CALL: NoteKind = NoteKind::new("denied_call");
    /// A limit stopped the command, or denied it something.
    pub const LIMIT_REACHED: NoteKind = NoteKind::new("limit_reached");
    /// The command failed, and the host gave no way to see what the wall denied it.
    pub const UNEXPLAINED: NoteKind = NoteKind::new("unexplained");
    /// What was chosen for a project or a toolchain. Only a sandbox's first result has it.
    pub const CHOSEN: NoteKind = NoteKind::new("chosen");
    /// The code left a file that would have made git on the host run a program, and it was removed.
    pub const GIT_REDIRECTED: NoteKind = NoteKind::new("git_redirected");
    /// Another node of the cluster was tried first, and its sandbox was refused before anything ran.
    pub const NODE_REFUSED: NoteKind = NoteKind::new("node_refused");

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
