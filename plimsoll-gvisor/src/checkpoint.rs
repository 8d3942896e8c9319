//! `runsc checkpoint`. The launcher runs it, since runsc's state is in a file system that nothing else sees.

use std::fs::File;
use std::io::{self, IoSlice, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use plimsoll_core::backend::async_trait;
use plimsoll_core::{Error, ErrorKind, Result};
use plimsoll_supervisor::wire::{self, Exec, HEADER, Ids, Status};
use plimsoll_supervisor::{CheckpointFolder, Checkpointer, Host, Log, Saved, failed, run_blocking};

const TIMEOUT: Duration = Duration::from_secs(600);

/// The folder is its standard input. Compressing would take longer than writing.
pub(crate) const WORDS: [&str; 5] = [
    "checkpoint",
    "--leave-running",
    "--compression=none",
    "--image-path=/proc/self/fd/0",
    "sandbox",
];

#[derive(Clone)]
pub(crate) struct RunscCheckpointer {
    pub(crate) host: Arc<Host>,
    pub(crate) borrower: Option<Ids>,
    pub(crate) orders: Arc<UnixStream>,
    pub(crate) command: Exec,
    pub(crate) log: Arc<Log>,
}

#[async_trait]
impl Checkpointer for RunscCheckpointer {
    async fn save(&self) -> Saved {
        let own = self.clone();
        Saved { state: run_blocking(move || Ok(Box::new(own.write()?) as _)).await, channel: None }
    }
}

impl RunscCheckpointer {
    fn write(&self) -> Result<CheckpointFolder> {
        let folder = CheckpointFolder::make(&self.host, self.borrower)?;
        match self.order(&folder).map_err(|cause| failed("run `runsc checkpoint`", cause))? {
            Status::Exited { code: 0 } => Ok(folder),
            _ => {
                let why = format!(
                    "gVisor could not save the sandbox. It cannot while a removed or unnamed file of a grant is open: \
                     close that, or take a snapshot. runsc said {}",
                    self.log.quote(|line| line.contains("checkpoint"))
                );
                Err(Error::new(ErrorKind::SetupFailed, why))
            }
        }
    }

    fn order(&self, folder: &CheckpointFolder) -> io::Result<Status> {
        let (handle, mut bytes) = (File::open(&folder.path)?, Vec::new());
        wire::frame(&self.command, &mut bytes);
        let rights = [ControlMessage::ScmRights(&[handle.as_raw_fd()])];
        sendmsg::<()>(
            self.orders.as_raw_fd(),
            &[IoSlice::new(&bytes)],
            &rights,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;

        self.orders.set_read_timeout(Some(TIMEOUT))?;
        let mut header = [0; HEADER];
        (&*self.orders).read_exact(&mut header)?;
        bytes.resize(wire::frame_length(header).ok_or(io::ErrorKind::InvalidData)?, 0);
        (&*self.orders).read_exact(&mut bytes)?;
        Ok(wire::parse(&bytes).ok_or(io::ErrorKind::InvalidData)?)
    }
}
