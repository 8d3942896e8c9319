//! Folders, on disk or in a cgroup tree, that can be told from those of a caller that died.
//!
//! The owner holds a lock on the folder. The kernel drops the lock however the owner ends, and no
//! process id is involved that could be reused or belong to another namespace.

use std::fs::{self, DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const PREFIX: &str = "plimsoll-";

/// What could not be removed is swept at the next launch.
pub(crate) static FAILED_REMOVALS: AtomicU64 = AtomicU64::new(0);

/// A folder that this process has locked.
#[derive(Debug)]
pub(crate) struct LockedDir {
    pub(crate) path: PathBuf,
    _lock: File,
}

impl LockedDir {
    pub(crate) fn make(parent: &Path, mode: u32) -> io::Result<LockedDir> {
        let attempt = || {
            let path = parent.join(format!("{PREFIX}{:016x}", RandomState::new().hash_one(parent)));
            DirBuilder::new().mode(mode).create(&path)?;
            LockedDir::take(path.clone()).inspect_err(|_| drop(fs::remove_dir(path)))
        };
        // Until it is locked, another caller's sweep can take the new folder for an abandoned one.
        let won = (0..16).find_map(|_| attempt().transpose());
        won.unwrap_or_else(|| Err(io::Error::other("another process keeps removing it")))
    }

    /// The folders in `parent` that this user made and that nobody holds.
    pub(crate) fn abandoned(parent: &Path) -> impl Iterator<Item = LockedDir> {
        let ours = |entry: &fs::DirEntry| {
            let name = entry.file_name();
            let id = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
            id.is_some_and(|id| id.len() == 16 && u64::from_str_radix(id, 16).is_ok())
                && entry
                    .metadata()
                    .is_ok_and(|found| found.uid() == nix::unistd::geteuid().as_raw())
        };
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        entries.filter(ours).filter_map(|entry| LockedDir::take(entry.path()).ok()?)
    }

    /// Calls `remove`, and unlocks the folder whether or not that succeeded.
    pub(crate) fn end(self, remove: fn(&Path) -> io::Result<()>) -> io::Result<()> {
        let removed = remove(&self.path);
        // A sweep must find it free.
        drop(self);
        removed.inspect_err(|_| _ = FAILED_REMOVALS.fetch_add(1, Relaxed))
    }

    /// `None` if another process holds it, or has removed it.
    fn take(path: PathBuf) -> io::Result<Option<LockedDir>> {
        let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
        let lock = match File::options().read(true).custom_flags(flags).open(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        match lock.try_lock() {
            Ok(()) => Ok(path.exists().then_some(LockedDir { path, _lock: lock })),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(cause)) => Err(cause),
        }
    }
}
