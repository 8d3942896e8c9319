//! Checks and bounds what a sandbox says is in a folder.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use plimsoll_core::{Entry, EntryKind, Result};

use super::file_error::Attempt;
use crate::wire::{Listed, ListedKind};

const MAX_LISTED: usize = 200_000;
const MAX_NAME_BYTES: usize = 32 << 20;

pub(super) struct Listing<'a> {
    attempt: Attempt<'a>,
    name_bytes: usize,
    pub(super) entries: Vec<Entry>,
}

impl<'a> Listing<'a> {
    pub(super) fn of(attempt: Attempt<'a>) -> Listing<'a> {
        Listing { attempt, name_bytes: 0, entries: Vec::new() }
    }

    pub(super) fn add(&mut self, listed: Listed) -> Result<()> {
        let name = &listed.name;
        if Path::new(name).file_name() != Some(name) || name.as_encoded_bytes().contains(&0) {
            return Err(self.attempt.bad_answer());
        }
        // Each name is kept with its whole path, which the sandbox sends only once.
        let path = self.attempt.path.join(name);
        self.name_bytes += path.as_os_str().len();
        if let ListedKind::Link { target } = &listed.kind {
            self.name_bytes += target.as_os_str().len();
        }
        if self.name_bytes > MAX_NAME_BYTES {
            return Err(self.attempt.refuse("the names in it are longer than 32 MiB together"));
        }
        if self.entries.len() == MAX_LISTED {
            return Err(self.attempt.refuse("it holds too many names"));
        }
        self.entries.push(entry(path, listed));
        Ok(())
    }
}

pub(super) fn entry(path: PathBuf, Listed { kind, mode, modified_ns, .. }: Listed) -> Entry {
    let kind = match kind {
        ListedKind::File { size, executable } => EntryKind::File { size, executable },
        ListedKind::Folder => EntryKind::Folder,
        ListedKind::Link { target } => EntryKind::Link(target),
        ListedKind::Other => EntryKind::Other,
    };
    let modified = modified_ns.map(|nanos| UNIX_EPOCH + Duration::from_nanos(nanos));
    Entry::at(path, kind).with_modified(modified).with_mode(mode)
}
