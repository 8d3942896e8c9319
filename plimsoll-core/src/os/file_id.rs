use std::fs::Metadata;
use std::time::SystemTime;

/// Tells one file from another that has taken its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileId {
    created: Option<SystemTime>,
    device: u64,
    inode: u64,
    /// Seconds and nanoseconds, if a change to the file is to make it another.
    changed: Option<(i64, i64)>,
}

impl FileId {
    pub(crate) fn of_file(found: &Metadata) -> FileId {
        FileId { changed: None, ..FileId::of_content(found) }
    }

    /// Unlike [`of_file`](FileId::of_file), it also changes when the file does.
    #[cfg(unix)]
    pub(crate) fn of_content(found: &Metadata) -> FileId {
        use std::os::unix::fs::MetadataExt;
        let changed = Some((found.ctime(), found.ctime_nsec()));
        FileId { created: found.created().ok(), device: found.dev(), inode: found.ino(), changed }
    }

    #[cfg(not(unix))]
    pub(crate) fn of_content(found: &Metadata) -> FileId {
        FileId {
            created: found.created().ok(),
            device: 0,
            inode: 0,
            changed: Some((found.len() as i64, 0)),
        }
    }
}
