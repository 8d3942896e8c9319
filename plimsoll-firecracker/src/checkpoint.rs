//! A snapshot of a guest that runs code, for copies to start from.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use plimsoll_core::Result;
use plimsoll_core::backend::async_trait;
use plimsoll_core::internal::lock;
use plimsoll_supervisor::wire::Ids;
use plimsoll_supervisor::{CheckpointFolder, Checkpointer, Host, Saved, failed, run_blocking};

use crate::boot::{Running, greeted, path_in};
use crate::jail;
use crate::write_back::WriteBack;

const TIMEOUT: Duration = Duration::from_secs(600);
pub(crate) const GRANTS: &str = "grants";
pub(crate) const SCRATCH: &str = "scratch";

/// The folder has [`jail::SNAPSHOT`], and the drives that are the guest's own.
pub(crate) struct SavedGuest {
    pub(crate) folder: CheckpointFolder,
    pub(crate) write_back: Option<WriteBack>,
}

pub(crate) struct VmCheckpointer {
    pub(crate) running: tokio::sync::Mutex<Running>,
    pub(crate) files: Arc<GuestFiles>,
}

pub(crate) struct GuestFiles {
    pub(crate) host: Arc<Host>,
    pub(crate) borrower: Option<Ids>,
    pub(crate) processes: Vec<u32>,
    /// The memory that the guest was restored from.
    pub(crate) base: Option<File>,
    pub(crate) grants: PathBuf,
    pub(crate) scratch: Option<File>,
    pub(crate) write_back: Option<Arc<Mutex<WriteBack>>>,
}

#[async_trait]
impl Checkpointer for VmCheckpointer {
    async fn save(&self) -> Saved {
        let mut channel = None;
        let saved = tokio::time::timeout(TIMEOUT, self.take_snapshot(&mut channel)).await;
        let state = saved.unwrap_or_else(|elapsed| Err(not_saved(elapsed.into())));
        let channel = channel
            .map(tokio::net::UnixStream::into_split)
            .map(|(from, to)| (Box::new(from) as _, Box::new(to) as _));
        Saved { state: state.map(|guest| Box::new(guest) as _), channel }
    }
}

impl VmCheckpointer {
    async fn take_snapshot(
        &self,
        channel: &mut Option<tokio::net::UnixStream>,
    ) -> Result<SavedGuest> {
        let Running { folder: run, api, listener } = &mut *self.running.lock().await;
        let [state, memory] = jail::SNAPSHOT.map(|name| path_in(run, name));
        let (files, unfilled) = (self.files.clone(), memory.clone());
        let folder = run_blocking(move || {
            let folder = CheckpointFolder::make(&files.host, files.borrower)?;
            files
                .base
                .iter()
                .try_for_each(|base| copy(base, &unfilled, files.borrower))
                .map_err(not_saved)?;
            Ok(folder)
        });
        let folder = folder.await?;

        api.pause().await.map_err(not_saved)?;
        let taken = api.snapshot(jail::is_resident(&self.files.processes)).await;
        let (files, is_taken) = (self.files.clone(), taken.is_ok());
        let saved = run_blocking(move || {
            let gathered = taken.and_then(|()| files.gather([&state, &memory], &folder.path));
            for unused in [state, memory] {
                let _ = fs::remove_file(unused);
            }
            gathered.map_err(not_saved)?;
            Ok(SavedGuest {
                folder,
                write_back: files.write_back.as_ref().map(|own| lock(own).clone()),
            })
        });
        let saved = saved.await;
        api.resume().await.map_err(not_saved)?;
        // A snapshot resets the guest's connections, and so may one that failed half way.
        let wait = if is_taken { TIMEOUT } else { Duration::from_secs(5) };
        *channel = tokio::time::timeout(wait, greeted(listener))
            .await
            .ok()
            .transpose()
            .map_err(not_saved)?;
        saved
    }
}

impl GuestFiles {
    /// Call it while the guest is paused.
    fn gather(&self, snapshot: [&Path; 2], folder: &Path) -> io::Result<()> {
        for (written, name) in snapshot.into_iter().zip(jail::SNAPSHOT) {
            fs::rename(written, folder.join(name))?;
            // Only now is it out of the VMM's reach. A link would show the copy's VMM a file of the host's.
            if !folder.join(name).symlink_metadata()?.is_file() {
                return Err(io::Error::other("Firecracker wrote no file"));
            }
        }
        fs::hard_link(&self.grants, folder.join(GRANTS))?;
        self.scratch.iter().try_for_each(|drive| copy(drive, &folder.join(SCRATCH), self.borrower))
    }
}

/// Makes a new file for the VMM's user, with the same holes.
pub(crate) fn copy(mut from: &File, path: &Path, borrower: Option<Ids>) -> io::Result<()> {
    let mut to = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    fchown(&to, borrower.map(|user| user.uid), None)?;
    to.set_len(from.metadata()?.len())?;
    let mut end = 0;
    loop {
        let start = match lseek(from, end, Whence::SeekData) {
            Err(Errno::ENXIO) => return Ok(()),
            found => found?,
        };
        end = lseek(from, start, Whence::SeekHole)?;
        from.seek(SeekFrom::Start(start as u64))?;
        to.seek(SeekFrom::Start(start as u64))?;
        io::copy(&mut from.take((end - start) as u64), &mut to)?;
    }
}

fn not_saved(cause: io::Error) -> plimsoll_core::Error {
    failed("save the guest", cause)
}
