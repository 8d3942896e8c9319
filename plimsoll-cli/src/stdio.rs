//! This process's standard streams.
//!
//! A parent can hand them over in non-blocking mode, as Node does. That mode is shared with the parent, so it
//! is left as it is, and a call that would block waits here instead.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::JoinHandle;

use crate::os;

const CHUNK_BYTES: usize = 64 << 10;

/// One of the three streams, with no buffer.
#[derive(Clone)]
pub(crate) struct Stream(Arc<File>);

impl Stream {
    pub(crate) fn stdin() -> io::Result<Stream> {
        os::duplicate(io::stdin()).map(|file| Stream(file.into()))
    }

    pub(crate) fn stdout() -> io::Result<Stream> {
        os::duplicate(io::stdout()).map(|file| Stream(file.into()))
    }

    pub(crate) fn stderr() -> io::Result<Stream> {
        os::duplicate(io::stderr()).map(|file| Stream(file.into()))
    }

    pub(crate) fn file(&self) -> &File {
        &self.0
    }

    /// For the executor. Each call blocks a thread of its own instead.
    pub(crate) fn in_background(self) -> AsyncStream {
        AsyncStream { stream: self, call: None, unread: Vec::new() }
    }
}

impl Read for Stream {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.file().read(bytes) {
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => os::wait_to_read(&self.0)?,
                Err(cause) if os::means_no_input(&cause, self.0.is_terminal()) => return Ok(0),
                outcome => return outcome,
            }
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.file().write(bytes) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => os::wait_to_write(&self.0)?,
                outcome => return outcome,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A write returns before it is done, so its failure shows at the next write or flush.
pub(crate) struct AsyncStream {
    stream: Stream,
    call: Option<JoinHandle<io::Result<Vec<u8>>>>,
    unread: Vec<u8>,
}

impl AsyncStream {
    fn poll_call(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Vec<u8>>> {
        let Some(call) = &mut self.call else { return Poll::Ready(Ok(Vec::new())) };
        let outcome = ready!(Pin::new(call).poll(context));
        self.call = None;
        Poll::Ready(outcome?)
    }
}

impl AsyncRead for AsyncStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            let mut stream = self.stream.clone();
            self.call.get_or_insert_with(|| {
                tokio::task::spawn_blocking(move || {
                    let mut bytes = vec![0; CHUNK_BYTES];
                    let count = stream.read(&mut bytes)?;
                    bytes.truncate(count);
                    Ok(bytes)
                })
            });
            self.unread = ready!(self.poll_call(context))?;
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(self.unread.drain(..count).as_slice());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for AsyncStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_call(context))?;
        let mut stream = self.stream.clone();
        let owned = bytes.to_vec();
        self.call =
            Some(tokio::task::spawn_blocking(move || stream.write_all(&owned).map(|()| owned)));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_call(context).map_ok(drop)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
