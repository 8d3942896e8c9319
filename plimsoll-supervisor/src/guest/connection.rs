//! Framed messages between the supervisor and the host, or between its own processes.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use crate::sys::abi::{POLLIN, POLLOUT, pollfd};
use crate::sys::fd;
use crate::wire::{self, HEADER, Wire};

const MIN_READ_BYTES: usize = 16 << 10;

/// Messages over a stream socket. Only [`Connection::send`] and [`Connection::receive`] ever wait.
pub(crate) struct Connection {
    socket: OwnedFd,
    inbox: Vec<u8>,
    /// How much of the inbox has been parsed.
    taken: usize,
    /// It grows while reads come back full.
    read_size: usize,
    outbox: Vec<u8>,
    sent: usize,
    descriptors: Vec<OwnedFd>,
    ended: bool,
}

impl Connection {
    pub(crate) fn new(socket: OwnedFd) -> Connection {
        Connection {
            socket,
            inbox: Vec::new(),
            taken: 0,
            read_size: MIN_READ_BYTES,
            outbox: Vec::new(),
            sent: 0,
            descriptors: Vec::new(),
            ended: false,
        }
    }

    pub(crate) fn pair() -> io::Result<(Connection, Connection)> {
        UnixStream::pair()
            .map(|(one, other)| (Connection::new(one.into()), Connection::new(other.into())))
    }

    /// Whether the other end is gone, or sent something that is no message.
    pub(crate) fn ended(&self) -> bool {
        self.ended
    }

    pub(crate) fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.descriptors)
    }

    pub(crate) fn pollfd(&self) -> pollfd {
        let wanted = if self.outbox.is_empty() { POLLIN } else { POLLIN | POLLOUT };
        pollfd::new((!self.ended).then_some(self), wanted)
    }

    pub(crate) fn queue(&mut self, message: &impl Wire) {
        wire::frame(message, &mut self.outbox);
    }

    /// Queues a message whose last field is a list of bytes, and reads those from `source` straight into the
    /// queue. `empty` is that message without them. If nothing is read, nothing is queued.
    pub(crate) fn queue_from(
        &mut self,
        empty: &impl Wire,
        source: impl AsFd,
        max: usize,
    ) -> io::Result<usize> {
        let start = self.outbox.len();
        self.queue(empty);
        let read = fd::read_more(source, &mut self.outbox, max);
        match read {
            Ok(count @ 1..) => wire::count_appended(&mut self.outbox[start..], count),
            _ => self.outbox.truncate(start),
        }
        read
    }

    /// Sends what fits of the first message, and passes `descriptors` with it.
    pub(crate) fn open_with(&mut self, message: &impl Wire, descriptors: &[OwnedFd]) {
        self.queue(message);
        // After a failure, the reading side finds out that the other end is gone.
        self.sent =
            fd::send_with_fds(&self.socket, &self.outbox, descriptors).unwrap_or(self.outbox.len());
        self.flush();
    }

    /// How many bytes wait to be sent.
    pub(crate) fn backlog(&self) -> usize {
        self.outbox.len() - self.sent
    }

    /// Sends what fits of the queue.
    pub(crate) fn flush(&mut self) {
        while self.sent < self.outbox.len() {
            match fd::send_some(&self.socket, &self.outbox[self.sent..]) {
                Ok(count) => self.sent += count,
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => break,
                // The reading side finds out that the other end is gone.
                Err(_) => self.sent = self.outbox.len(),
            }
        }
        if self.sent * 2 >= self.outbox.len() {
            self.outbox.drain(..std::mem::take(&mut self.sent));
        }
    }

    pub(crate) fn send(&mut self, message: &impl Wire) {
        self.queue(message);
        self.flush();
        while !self.outbox.is_empty() {
            fd::poll(&mut [pollfd::new(Some(&self.socket), POLLOUT)], None);
            self.flush();
        }
    }

    /// Reads what has arrived.
    pub(crate) fn fill(&mut self, wait: bool) {
        self.inbox.drain(..std::mem::take(&mut self.taken));
        let max = self.read_size;
        match fd::receive_more(&self.socket, &mut self.inbox, max, &mut self.descriptors, wait) {
            Ok(count) => {
                self.ended |= count == 0;
                self.read_size = max.max(2 * count).min(wire::CHUNK);
            }
            Err(cause) => {
                self.ended |=
                    !matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
            }
        }
    }

    /// The next message that has been read whole.
    pub(crate) fn next<T: Wire>(&mut self) -> Option<T> {
        let (header, rest) = self.inbox[self.taken..].split_first_chunk()?;
        let length =
            Some(u32::from_le_bytes(*header) as usize).filter(|n| *n <= wire::MAX_PLAN_BYTES);
        let message = match length {
            Some(length) => wire::parse(rest.get(..length)?),
            None => None,
        };
        self.taken += HEADER + length.unwrap_or(0);
        self.ended |= message.is_none();
        message
    }

    pub(crate) fn receive<T: Wire>(&mut self) -> Option<T> {
        loop {
            match self.next() {
                None if !self.ended => self.fill(true),
                message => return message,
            }
        }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
