//! The part of a launch that is about copies: starting as one, and being able to be copied.

use std::any::Any;
use std::io;
use std::os::unix::fs::{DirBuilderExt, chown};
use std::path::PathBuf;

use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use plimsoll_core::backend::Admitted;
use plimsoll_core::{Error, ErrorKind, Result};

use super::builder::Launch;
use crate::channel::SavedSandbox;
use crate::host::error::failed;
use crate::host::state::folders::StateFolder;
use crate::host::survey::Host;
use crate::wire::Ids;

/// Where a runtime's saved state waits for its copy. Dropping it removes it, off the executor.
#[derive(Debug)]
pub struct CheckpointFolder {
    outer: Option<StateFolder>,
    /// Only the runtime's user can enter it.
    pub path: PathBuf,
}

impl CheckpointFolder {
    /// It blocks.
    pub fn make(host: &Host, borrower: Option<Ids>) -> Result<CheckpointFolder> {
        let made = CheckpointFolder::try_make(host, borrower);
        let folder = made.map_err(|cause| {
            failed("make a folder for the copy's memory (PLIMSOLL_STATE_DIR)", cause)
        })?;
        // What the runtime writes there would count against the original's memory, and could end it.
        if statfs(&folder.path).is_ok_and(|found| found.filesystem_type() == TMPFS_MAGIC) {
            let why = format!(
                "{:?} is held in memory. To fork with memory, name a folder on a disk in PLIMSOLL_STATE_DIR",
                host.state.path()
            );
            return Err(Error::new(ErrorKind::Unsupported, why));
        }
        Ok(folder)
    }

    fn try_make(host: &Host, borrower: Option<Ids>) -> io::Result<CheckpointFolder> {
        let outer = host.make_folder()?;
        let path = outer.path().join("checkpoint");
        std::fs::DirBuilder::new().mode(0o700).create(&path)?;
        borrower.map_or(Ok(()), |user| chown(&path, Some(user.uid), Some(user.gid)))?;
        Ok(CheckpointFolder { outer: Some(outer), path })
    }
}

impl Drop for CheckpointFolder {
    fn drop(&mut self) {
        if let Ok(executor) = tokio::runtime::Handle::try_current() {
            let outer = self.outer.take();
            executor.spawn_blocking(move || drop(outer));
        }
    }
}

impl Launch {
    /// What the backend's [`Checkpointer`](crate::Checkpointer) saved, if this launch is for a copy.
    pub fn saved_state<T: Any>(admitted: &Admitted) -> Option<&T> {
        saved_sandbox(admitted)?.state.downcast_ref()
    }

    /// Has the launcher take orders for further commands of the runtime's. Call it once `runtime_plan` is set.
    pub fn take_orders(&mut self) -> io::Result<std::os::unix::net::UnixStream> {
        let (near, far) = std::os::unix::net::UnixStream::pair()?;
        self.runtime_plan.as_mut().ok_or(io::ErrorKind::Unsupported)?.takes_orders = true;
        self.orders = Some(far);
        Ok(near)
    }
}

pub(super) fn saved_sandbox(admitted: &Admitted) -> Option<&SavedSandbox> {
    admitted.checkpoint()?.0.downcast_ref()
}
