//! Core's `Instance`, for a sandbox whose supervisor is at the other end of a byte stream.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use plimsoll_core::backend::{
    ArchiveTask, FileReply, FileRequest, Instance, Name, Process, Tunnel, async_trait,
};
use plimsoll_core::internal::{Checkpoint, lock};
use plimsoll_core::{Boundary, Command, Control, Enforcement, Entry, Error, Note, Result, message};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, Semaphore, mpsc};

use super::checkpoint::{self, SavedSandbox};
use super::command::{self, CommandHandle};
use super::environment::Environment;
use super::host_side::HostSide;
use super::mux::Mux;
use super::reader::FrameReader;
use super::tunnel::TunnelStream;
use super::{files, paths, recovery, tunnel_table, write_back};
use crate::wire::{ArchiveAction, MAX_TUNNELS};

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
    /// In a copy: the commands that it has kept, until core takes them.
    inherited: std::sync::Mutex<HashMap<u64, CommandHandle>>,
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
            inherited: Default::default(),
        }
    }

    /// Lets a copy go on from where its original was saved.
    pub(crate) fn thaw(&self, saved: &SavedSandbox, seed: Vec<u8>) {
        *lock(&self.inherited) = checkpoint::thaw(&self.mux, saved, seed);
    }

    async fn request(
        &self,
        user: Option<&str>,
        path: &Path,
        request: FileRequest<'_>,
    ) -> Result<FileReply> {
        let began = Instant::now();
        match paths::access(&self.mux, user, path, request).await {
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
}

#[async_trait]
impl Instance for RemoteInstance {
    fn boundary(&self) -> &Boundary {
        &self.boundary
    }

    async fn spawn(&self, command: &Command) -> Result<Box<dyn Process>> {
        let started = command::spawn(&self.mux, command, self.environment.exec(command)).await?;
        Ok(Box::new(write_back::after(started)))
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
        self.request(None, path, request).await
    }

    async fn access_as(
        &self,
        user: &str,
        path: &Path,
        request: FileRequest<'_>,
    ) -> Result<FileReply> {
        self.request(Some(user), path, request).await
    }

    async fn archive(&self, task: ArchiveTask) -> Result<Box<dyn Process>> {
        let action = match task {
            ArchiveTask::PackRoot => ArchiveAction::Pack { with_scratch: false },
            ArchiveTask::PackAll => ArchiveAction::Pack { with_scratch: true },
            ArchiveTask::Unpack => ArchiveAction::Unpack,
        };
        Ok(Box::new(command::archive(&self.mux, action, self.mux.copying.skipped.clone()).await?))
    }

    async fn checkpoint(&self, kept: Vec<u64>) -> Result<Checkpoint> {
        if let Some(take_python) = &self.mux.copying.take_python {
            return take_python();
        }
        // A copy could not tell the changes that the host has not seen yet from its own.
        write_back::pass(&self.mux).await;
        checkpoint::take(self.mux.clone(), kept).await
    }

    fn adopt(&self, id: u64) -> Option<Box<dyn Process>> {
        Some(Box::new(write_back::after(lock(&self.inherited).remove(&id)?)))
    }

    fn pauses(&self) -> u64 {
        self.mux.pauses.load(Relaxed)
    }

    async fn give(&self, name: &Path, user: &str) -> Result<()> {
        files::give(&self.mux, name, user).await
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
        self.park_unmeasured().await;
        self.mux.monitor.footprint().await
    }

    async fn park_unmeasured(&self) {
        self.mux.set_parked(true);
        self.mux.monitor.park();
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
        let written = write_back::finish(&self.mux).await;
        self.mux.expect_end();
        let removed = self.mux.teardown.remove().await;
        self.mux.monitor.retire();
        self.mux.removed.notify_one();
        removed.and(written)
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
