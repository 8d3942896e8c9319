//! Core's `Instance`, for a sandbox whose supervisor is at the other end of a byte stream.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_core::backend::{
    FileReply, FileRequest, Instance, Name, Process, Tunnel, async_trait,
};
use plimsoll_core::{Boundary, Command, Control, Enforcement, Entry, Error, Note, Result, message};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, Semaphore, mpsc};

use super::environment::Environment;
use super::host_side::HostSide;
use super::mux::Mux;
use super::reader::FrameReader;
use super::tunnel::TunnelStream;
use super::{command, files, paths, recovery, tunnel_table};
use crate::wire::MAX_TUNNELS;

/// An open sandbox of any of Plimsoll's own backends.
pub(crate) struct RemoteInstance {
    mux: Arc<Mux>,
    boundary: Boundary,
    environment: Environment,
    working_folder: PathBuf,
    /// One permit for each tunnel that the host may open.
    host_tunnels: Arc<Semaphore>,
    /// The tunnels that the sandbox has opened, and that nobody has accepted yet.
    accept_queue: Mutex<mpsc::Receiver<tunnel_table::Tunnel>>,
}

impl RemoteInstance {
    /// Takes over the two halves of a stream, once the handshake on it is done.
    pub(crate) fn new(
        from: FrameReader<impl AsyncRead + Send + Unpin + 'static>,
        to: impl AsyncWrite + Send + Unpin + 'static,
        boundary: Boundary,
        environment: Environment,
        working_folder: PathBuf,
        host_side: HostSide,
        has_gateway: bool,
    ) -> RemoteInstance {
        let (opened, accept_queue) = mpsc::channel(MAX_TUNNELS);
        let mux = Mux::start(from, to, host_side, has_gateway.then_some(opened));
        let host_tunnels = Arc::new(Semaphore::new(MAX_TUNNELS));
        RemoteInstance {
            mux,
            boundary,
            environment,
            working_folder,
            host_tunnels,
            accept_queue: accept_queue.into(),
        }
    }
}

#[async_trait]
impl Instance for RemoteInstance {
    fn boundary(&self) -> &Boundary {
        &self.boundary
    }

    async fn spawn(&self, command: &Command) -> Result<Box<dyn Process>> {
        Ok(Box::new(command::spawn(&self.mux, command, self.environment.exec(command)).await?))
    }

    async fn put(&self, entry: &Entry, content: &mut (dyn AsyncRead + Send + Unpin)) -> Result<()> {
        files::put(&self.mux, entry, content).await
    }

    async fn get(
        &self,
        name: &Name,
        limit: u64,
        sink: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64> {
        files::get(&self.mux, name.as_path(), limit, sink).await
    }

    async fn list(&self, folder: &Name) -> Result<Vec<Entry>> {
        files::list(&self.mux, folder.as_path()).await
    }

    fn working_folder(&self) -> &Path {
        &self.working_folder
    }

    async fn access(&self, path: &Path, request: FileRequest<'_>) -> Result<FileReply> {
        let began = Instant::now();
        match paths::access(&self.mux, path, request).await {
            Ok(reply) => Ok(reply),
            Err(paths::Failure::Other(error)) => Err(error),
            Err(paths::Failure::OutOfMemory(error)) => {
                let notes = self.recover(began.elapsed()).await;
                let notes: String = notes.iter().map(|note| format!(". Note: {note}")).collect();
                Err(Error::from_message(error.kind(), message![error.message(), notes])
                    .nothing_ran())
            }
        }
    }

    async fn accept(&self) -> Option<Box<dyn Tunnel>> {
        let tunnel = self.accept_queue.lock().await.recv().await?;
        Some(Box::new(TunnelStream::new(tunnel, self.mux.clone(), None)))
    }

    async fn connect(&self, address: SocketAddr) -> Option<Box<dyn Tunnel>> {
        // Without this control, the supervisor's loopback is the host's.
        if self.boundary.controls().get(&Control::PORTS) == Enforcement::Absent {
            return None;
        }
        let permit = self.host_tunnels.clone().acquire_owned().await.ok()?;
        Some(Box::new(TunnelStream::connect(&self.mux, address, permit).await?))
    }

    async fn park(&self) -> Option<u64> {
        self.mux.set_parked(true);
        self.mux.monitor.park().await
    }

    async fn unpark(&self) -> bool {
        self.mux.monitor.unpark().await && self.mux.set_parked(false)
    }

    async fn recover(&self, elapsed: Duration) -> Vec<Note> {
        if let Some(notes) = recovery::make_room(&self.mux, elapsed).await {
            return notes;
        }
        // A failure is kept, for whoever closes the session.
        let _ = self.close().await;
        recovery::lost_notes(&self.mux)
    }

    fn retire(&self) {
        self.mux.monitor.retire();
    }

    async fn close(&self) -> Result<()> {
        self.mux.expect_end();
        let removed = self.mux.teardown.remove().await;
        self.mux.monitor.retire();
        self.mux.removed.notify_one();
        removed
    }
}

impl Drop for RemoteInstance {
    fn drop(&mut self) {
        self.mux.expect_end();
        self.mux.teardown.abandon();
        self.mux.monitor.retire();
        self.mux.removed.notify_one();
    }
}
