//! Moves one file into or out of a sandbox, and shows its bytes to the policy on the way.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::backend::Instance;
use crate::error::Result;
use crate::hooks::{Direction, FileAudit, SandboxAudit};
use crate::request::{Entry, EntryKind, Name};

/// The working folder of one sandbox.
#[derive(Clone, Copy)]
pub(crate) struct WorkingFolder<'a> {
    pub(crate) instance: &'a dyn Instance,
    pub(crate) audit: Option<&'a dyn SandboxAudit>,
}

struct Audited<T> {
    stream: T,
    audit: Box<dyn FileAudit>,
}

impl WorkingFolder<'_> {
    pub(crate) async fn put(
        self,
        entry: &Entry,
        content: &mut (dyn AsyncRead + Send + Unpin),
    ) -> Result<()> {
        let (Some(audit), EntryKind::File { .. }) = (self.audit, entry.kind()) else {
            return self.instance.put(entry, content).await;
        };
        let mut content = Audited { stream: content, audit: audit.transfer(Direction::In) };
        self.instance.put(entry, &mut content).await?;
        content.audit.finish(entry.path());
        Ok(())
    }

    /// Returns the file's size.
    pub(crate) async fn get(
        self,
        name: &Name,
        limit: u64,
        sink: &mut (dyn AsyncWrite + Send + Unpin),
    ) -> Result<u64> {
        let Some(audit) = self.audit else { return self.instance.get(name, limit, sink).await };
        let mut sink = Audited { stream: sink, audit: audit.transfer(Direction::Out) };
        let size = self.instance.get(name, limit, &mut sink).await?;
        sink.audit.finish(name.as_path());
        Ok(size)
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Audited<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.audit.saw(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Audited<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.stream).poll_write(context, bytes))?;
        self.audit.saw(&bytes[..count]);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
