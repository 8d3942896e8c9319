//! The host's end of its socket to the monitor, the process that polls a sandbox's limits.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Mutex;

use nix::sys::socket::{MsgFlags, recv};
use plimsoll_core::internal::lock;
use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::wire::{self, HEADER, MonitorReport, PolledLimits};

pub(crate) struct MonitorLink {
    socket: UnixStream,
    inbox: Mutex<Vec<u8>>,
}

impl MonitorLink {
    pub(crate) fn new(socket: std::os::unix::net::UnixStream) -> io::Result<MonitorLink> {
        socket.set_nonblocking(true)?;
        Ok(MonitorLink { socket: UnixStream::from_std(socket)?, inbox: Mutex::default() })
    }

    pub(super) async fn send(&self, limits: &PolledLimits) -> io::Result<()> {
        let mut bytes = Vec::new();
        wire::frame(limits, &mut bytes);
        while !bytes.is_empty() {
            self.socket.writable().await?;
            match self.socket.try_write(&bytes) {
                Ok(count) => drop(bytes.drain(..count)),
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    /// Waits until more may have arrived. It fails once the monitor is gone.
    pub(super) async fn wait(&self) -> io::Result<()> {
        self.socket.readable().await?;
        match self.socket.try_io(Interest::READABLE, || Err::<(), _>(self.fill())) {
            Err(cause) if cause.kind() != io::ErrorKind::WouldBlock => Err(cause),
            _ => Ok(()),
        }
    }

    /// Every report that the monitor has sent so far, whether or not the executor has noticed it yet.
    pub(super) fn take_reports(&self) -> Vec<MonitorReport> {
        self.fill();
        let mut inbox = lock(&self.inbox);
        let mut reports = Vec::new();
        while let Some((header, rest)) = inbox.split_first_chunk()
            && let Some(body) = wire::frame_length(*header).and_then(|length| rest.get(..length))
        {
            reports.extend(wire::parse::<MonitorReport>(body));
            let end = HEADER + body.len();
            inbox.drain(..end);
        }
        reports
    }

    /// Reads until it cannot, and returns why.
    fn fill(&self) -> io::Error {
        let mut inbox = lock(&self.inbox);
        let mut bytes = [0; 1024];
        loop {
            match recv(self.socket.as_raw_fd(), &mut bytes, MsgFlags::MSG_DONTWAIT) {
                Ok(0) => return io::ErrorKind::UnexpectedEof.into(),
                Ok(count) => inbox.extend_from_slice(&bytes[..count]),
                Err(cause) => return cause.into(),
            }
        }
    }
}
