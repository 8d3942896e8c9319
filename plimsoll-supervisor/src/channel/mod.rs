//! The host's end of the channel. Once code has run, whatever arrives on it may be the code's doing.

mod command;
mod files;
mod incoming;
mod monitor;
mod recovery;
mod switchboard;
mod tunnel;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::backend::{Instance, Name, Process, Tunnel, async_trait};
use plimsoll_core::{Boundary, Command, Entry, Note, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::{Mutex, mpsc};

use crate::Environment;
use crate::launch::run_blocking;
use crate::wire::MAX_TUNNELS;
pub(crate) use incoming::Incoming;
pub(crate) use monitor::MonitorLink;
pub(crate) use switchboard::HostSide;
use switchboard::Switchboard;
use tunnel::Arrival;

/// An open sandbox of any of Plimsoll's own backends.
pub(crate) struct Remote {
    board: Arc<Switchboard>,
    boundary: Boundary,
    environment: Environment,
    arrivals: Mutex<mpsc::Receiver<Arrival>>,
}

/// The host's end alone, on a socket whose other end a fuzzer holds. There is no wall.
pub fn host_end(socket: UnixStream, boundary: Boundary) -> Box<dyn Instance> {
    let ((from, to), (environment, host_side)) = (socket.into_split(), Default::default());
    Box::new(Remote::new(Incoming::new(from), to, boundary, environment, host_side, true))
}

impl Remote {
    pub(crate) fn new(
        from: Incoming,
        to: OwnedWriteHalf,
        boundary: Boundary,
        environment: Environment,
        host_side: HostSide,
        has_gateway: bool,
    ) -> Remote {
        let (announce, arrivals) = mpsc::channel(MAX_TUNNELS);
        let board = Switchboard::start(from, to, host_side, has_gateway.then_some(announce));
        Remote { board, boundary, environment, arrivals: arrivals.into() }
    }
}

#[async_trait]
impl Instance for Remote {
    fn boundary(&self) -> &Boundary {
        &self.boundary
    }

    async fn spawn(&self, command: &Command) -> Result<Box<dyn Process>> {
        Ok(Box::new(command::spawn(&self.board, command, self.environment.exec(command)).await?))
    }

    async fn put(&self, entry: &Entry, content: &mut (dyn AsyncRead + Send + Unpin)) -> Result<()> {
        files::put(&self.board, entry, content).await
    }

    async fn get(
        &self,
        name: &Name,
        limit: u64,
        sink: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64> {
        files::get(&self.board, name.as_path(), limit, sink).await
    }

    async fn list(&self, folder: &Name) -> Result<Vec<Entry>> {
        files::list(&self.board, folder.as_path()).await
    }

    async fn accept(&self) -> Option<Box<dyn Tunnel>> {
        Some(Box::new(self.arrivals.lock().await.recv().await?.bridge(self.board.clone())))
    }

    async fn connect(&self, address: SocketAddr) -> Option<Box<dyn Tunnel>> {
        Some(Box::new(self.board.open_tunnel()?.connect(self.board.clone(), address).await?))
    }

    async fn park(&self) -> Option<u64> {
        self.board.set_parked(true);
        self.board.writers.withdraw();
        let board = self.board.clone();
        run_blocking(move || Ok(board.meter.footprint())).await.ok()?
    }

    async fn unpark(&self) -> bool {
        let board = self.board.clone();
        let has_budget = board.meter.limits.cpu_time().is_some();
        (!has_budget || run_blocking(move || board.meter.start()).await.is_ok())
            && self.board.writers.announce().is_ok()
            && self.board.set_parked(false)
    }

    async fn recover(&self, elapsed: Duration) -> Vec<Note> {
        if let Some(notes) = recovery::make_room(&self.board, elapsed).await {
            return notes;
        }
        // A failure is kept, for whoever closes the session.
        let _ = self.close().await;
        recovery::lost_notes()
    }

    fn retire(&self) {
        self.board.writers.withdraw();
    }

    async fn close(&self) -> Result<()> {
        self.board.expect_end();
        let removed = self.board.remains.remove().await;
        self.board.writers.withdraw();
        self.board.removed.notify_one();
        removed
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.board.expect_end();
        self.board.remains.abandon();
        self.board.writers.withdraw();
        self.board.removed.notify_one();
    }
}
