//! Describes a file, a folder or a link for the host.

use std::fs::{DirEntry, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use crate::sys::abi::S_IXUSR;
use crate::wire::{Listed, ListedKind};

const PERMISSION_BITS: u32 = 0o7777;

/// `None` if it is gone by now.
pub(crate) fn of_entry(entry: &DirEntry) -> Option<Listed> {
    describe(&entry.path(), &entry.metadata().ok()?)
}

/// `None` for a link that is gone by now.
pub(crate) fn describe(path: &Path, found: &Metadata) -> Option<Listed> {
    let kind = if found.is_file() {
        ListedKind::File { size: found.len(), executable: found.mode() & S_IXUSR != 0 }
    } else if found.is_dir() {
        ListedKind::Folder
    } else if found.is_symlink() {
        ListedKind::Link { target: path.read_link().ok()? }
    } else {
        ListedKind::Other
    };
    let age = found.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Some(Listed {
        name: path.file_name().unwrap_or_default().into(),
        kind,
        mode: found.mode() & PERMISSION_BITS,
        modified_ns: age.and_then(|age| age.as_nanos().try_into().ok()),
    })
}
