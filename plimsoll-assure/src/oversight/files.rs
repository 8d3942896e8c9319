//! Digests the files that move into and out of one sandbox, as they move.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use plimsoll_core::backend::{Instance, Name, Process, Tunnel, async_trait};
use plimsoll_core::{Boundary, Command, Entry, EntryKind, Note, Result};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::lock;
use crate::digest::Hasher;

/// The regular files that have moved so far, in that order.
#[derive(Default)]
pub(super) struct Listings {
    pub(super) put: Mutex<Hasher>,
    pub(super) got: Mutex<Hasher>,
}

pub(super) struct Watched {
    pub(super) instance: Box<dyn Instance>,
    pub(super) listings: Arc<Listings>,
}

struct Hashing<T>(T, Hasher);

#[async_trait]
impl Instance for Watched {
    fn boundary(&self) -> &Boundary {
        self.instance.boundary()
    }

    async fn spawn(&self, command: &Command) -> Result<Box<dyn Process>> {
        self.instance.spawn(command).await
    }

    async fn put(&self, entry: &Entry, content: &mut (dyn AsyncRead + Send + Unpin)) -> Result<()> {
        let mut content = Hashing(content, Hasher::default());
        self.instance.put(entry, &mut content).await?;
        if let EntryKind::File { .. } = entry.kind() {
            lock(&self.listings.put).list(&content.1, entry.path());
        }
        Ok(())
    }

    async fn get(
        &self,
        name: &Name,
        limit: u64,
        sink: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64> {
        let mut sink = Hashing(sink, Hasher::default());
        let size = self.instance.get(name, limit, &mut sink).await?;
        lock(&self.listings.got).list(&sink.1, name.as_path());
        Ok(size)
    }

    async fn list(&self, folder: &Name) -> Result<Vec<Entry>> {
        self.instance.list(folder).await
    }

    async fn accept(&self) -> Option<Box<dyn Tunnel>> {
        self.instance.accept().await
    }

    async fn recover(&self, elapsed: Duration) -> Vec<Note> {
        self.instance.recover(elapsed).await
    }

    fn retire(&self) {
        self.instance.retire();
    }

    async fn connect(&self, address: std::net::SocketAddr) -> Option<Box<dyn Tunnel>> {
        self.instance.connect(address).await
    }

    async fn close(&self) -> Result<()> {
        self.instance.close().await
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Hashing<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(context, buffer))?;
        self.1.add(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Hashing<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.0).poll_write(context, bytes))?;
        self.1.add(&bytes[..count]);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
