//! Where a sandbox's scratch space is kept, and what bounds it.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, chown};
use std::path::{Path, PathBuf};

use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use plimsoll_core::internal::units::Size;
use plimsoll_core::{Error, ErrorKind, Result, Setting, message};

use super::builder::Launch;

impl Launch {
    /// The sandbox's own folder on the host, for scratch space. It is refused if that was to be on a disk,
    /// and would be in memory.
    pub fn scratch_folder(&mut self) -> Result<PathBuf> {
        let folder = self.folder()?;
        self.monitor.files_are_on_disk =
            statfs(&folder).is_ok_and(|found| found.filesystem_type() != TMPFS_MAGIC);
        if self.admitted.scratch_on_disk() && !self.monitor.files_are_on_disk {
            let why = message![
                format!("{:?} is held in memory. For ", self.state_root()),
                Setting::SCRATCH_ON_DISK,
                ", name a folder on a disk in PLIMSOLL_STATE_DIR"
            ];
            return Err(Error::from_message(ErrorKind::Unsupported, why));
        }
        Ok(folder)
    }

    /// A new folder on the host's disk for a view to show, if scratch space is to be on disk.
    ///
    /// The code can open it to other users, so it lies in a closed folder that is not in the view.
    pub fn scratch_on_disk(&mut self) -> Result<Option<PathBuf>> {
        if !self.admitted.scratch_on_disk() {
            return Ok(None);
        }
        let closed = self.scratch_folder()?.join("disk");
        let shown = closed.join("scratch");
        self.step("make the scratch folder", |launch| {
            [&closed, &shown].into_iter().try_for_each(|path| launch.make_own_folder(path))
        })?;
        Ok(Some(shown))
    }

    /// Makes a folder that only the code's user can enter.
    pub fn make_own_folder(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(path)?;
        self.borrower().map_or(Ok(()), |user| chown(path, Some(user.uid), Some(user.gid)))
    }

    /// Polls this folder as the scratch space, since nothing bounds it. The code sees it at `seen_as`.
    pub fn poll_scratch(&mut self, folder: PathBuf, seen_as: Vec<PathBuf>) {
        self.monitor.scratch = Some(folder);
        self.monitor.scratch_seen_as = seen_as;
    }

    pub(super) fn describe_scratch(&self) -> String {
        let place = if self.monitor.files_are_on_disk { "on disk" } else { "in memory" };
        let bound = match self.monitor.scratch {
            Some(_) => "measured by polling",
            None => "in a file system of that size",
        };
        format!("{place}: at most {}, {bound}", Size(self.admitted.limits().disk()))
    }
}
