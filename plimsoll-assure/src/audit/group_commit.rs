//! Lets the lines that are written while the disk is busy share its next `fdatasync`.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use plimsoll_core::internal::lock;

#[derive(Debug, Default)]
pub(super) struct GroupCommit {
    written: AtomicU64,
    /// The kernel reports a lost write only through the files that were open then, so from then on each syncs its own.
    has_failed: AtomicBool,
    /// The file that was last brought to the disk, and how many lines had been written when that began.
    synced: Mutex<Option<(FileKey, u64)>>,
}

/// Tells a log from the one that takes its name when it is rotated.
pub(super) type FileKey = (u64, u64);

impl GroupCommit {
    /// Call it once a line is written to that file. It returns when the line is on the disk.
    pub(super) fn commit(
        &self,
        file: FileKey,
        sync: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let own = self.written.fetch_add(1, SeqCst) + 1;
        let mut synced = lock(&self.synced);
        if !self.has_failed.load(SeqCst)
            && synced.is_some_and(|(last, count)| last == file && count >= own)
        {
            return Ok(());
        }
        let count = self.written.load(SeqCst);
        sync().inspect_err(|_| self.has_failed.store(true, SeqCst))?;
        *synced = Some((file, count));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// While a first line is being synced, more are written to these files. Returns how many further syncs those take.
    fn syncs_for(files: &[FileKey], first_fails: bool) -> u64 {
        let (group, syncs) = (GroupCommit::default(), AtomicU64::new(0));
        let sync = || {
            syncs.fetch_add(1, SeqCst);
            Ok(())
        };
        std::thread::scope(|scope| {
            let first = || {
                for file in files {
                    scope.spawn(|| group.commit(*file, sync).unwrap());
                }
                while group.written.load(SeqCst) <= files.len() as u64 {
                    std::thread::yield_now();
                }
                if first_fails { Err(io::Error::other("the disk is gone")) } else { Ok(()) }
            };
            assert_eq!(group.commit((0, 0), first).is_err(), first_fails);
        });
        syncs.into_inner()
    }

    #[test]
    fn lines_share_a_sync_only_if_it_began_after_them_on_their_file_and_none_has_failed() {
        assert_eq!(syncs_for(&[(0, 0); 8], false), 1);
        assert_eq!(syncs_for(&[(0, 0), (0, 1)], false), 2);
        assert_eq!(syncs_for(&[(0, 0); 8], true), 8);
    }
}
