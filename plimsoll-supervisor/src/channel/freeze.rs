//! Holds both directions of the channel between two messages, so that a copy of the sandbox can go on from there.

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;

use super::host_side::NewChannel;

/// The ids of a frozen supervisor's commands.
pub(super) struct Frozen {
    pub(super) commands: Vec<u64>,
    pub(super) daemons: Vec<u64>,
}

/// Where the reader waits, once it has passed `Frozen` on.
pub(super) struct ReaderPause {
    pub(super) frozen: oneshot::Sender<Frozen>,
    pub(super) resume: oneshot::Receiver<Box<dyn AsyncRead + Send + Unpin>>,
}

/// Where the writer waits, once it has sent `Freeze`.
pub(super) type WriterPause = oneshot::Receiver<Box<dyn AsyncWrite + Send + Unpin>>;

/// Dropping it lets both go on, on the same stream.
pub(super) struct Hold {
    reader: oneshot::Sender<Box<dyn AsyncRead + Send + Unpin>>,
    writer: oneshot::Sender<Box<dyn AsyncWrite + Send + Unpin>>,
}

impl Hold {
    pub(super) fn new() -> (Hold, ReaderPause, WriterPause, oneshot::Receiver<Frozen>) {
        let ((reader, resume), (writer, writer_pause)) = (oneshot::channel(), oneshot::channel());
        let (frozen, answer) = oneshot::channel();
        (Hold { reader, writer }, ReaderPause { frozen, resume }, writer_pause, answer)
    }

    pub(super) fn resume_on(self, (from, to): NewChannel) {
        // If the channel's task has ended, so has the sandbox.
        let _ = (self.reader.send(from), self.writer.send(to));
    }
}

/// The time of day, for `Thaw`.
pub(super) fn time_ns() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}
