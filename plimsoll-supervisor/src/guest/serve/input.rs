//! A command's standard input, and the count of how much of it the command has read.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Write};

use crate::connection::Connection;
use crate::sys::abi::{O_NONBLOCK, O_RDONLY, POLLOUT, pollfd};
use crate::sys::fd;
use crate::wire::GuestMessage;

#[derive(Default)]
pub(crate) struct Input {
    /// A pipe, or a pty's master.
    pipe: Option<File>,
    waiting: VecDeque<u8>,
    has_ended: bool,
    written: u64,
    /// How many of the waiting bytes came from the host of the sandbox that this one is a copy of.
    inherited: usize,
    /// A reading end, to look into a pipe that was closed with bytes still in it.
    leftover: Option<File>,
    is_counted: bool,
}

impl Input {
    pub(crate) fn on_pipe(pipe: File) -> Input {
        Input { pipe: Some(pipe), is_counted: true, ..Input::default() }
    }

    /// A terminal edits its input, so what the command has read cannot be counted.
    pub(crate) fn on_terminal(master: File) -> Input {
        Input { pipe: Some(master), ..Input::default() }
    }

    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        if self.pipe.is_some() {
            self.waiting.extend(bytes);
        }
    }

    /// The bytes that wait now are in no window of the host's.
    pub(crate) fn forget_credit(&mut self) {
        self.inherited = self.waiting.len();
    }

    pub(crate) fn end(&mut self) {
        self.has_ended = true;
        if self.is_exhausted() {
            self.close();
        }
    }

    /// Whether the input has ended, and all of it is written.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.has_ended && self.waiting.is_empty()
    }

    pub(crate) fn pollfd(&self) -> pollfd {
        pollfd::new(self.pipe.as_ref().filter(|_| !self.waiting.is_empty()), POLLOUT)
    }

    pub(crate) fn write(&mut self, id: u64, host: &mut Connection) {
        let Some(pipe) = &mut self.pipe else { return };
        match pipe.write(self.waiting.as_slices().0) {
            Ok(count) => {
                self.waiting.drain(..count);
                self.written += count as u64;
                let inherited = count.min(self.inherited);
                self.inherited -= inherited;
                host.queue(&GuestMessage::InputTaken { id, count: (count - inherited) as u32 });
                if self.is_exhausted() {
                    self.close();
                }
            }
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            Err(_) => {
                self.close();
                host.queue(&GuestMessage::InputClosed { id });
            }
        }
    }

    /// Call it once the command has ended.
    pub(crate) fn bytes_read(&self) -> Option<u64> {
        let unread = match (&self.pipe, &self.leftover) {
            (Some(pipe), _) if self.written > 0 => fd::unread(pipe).ok()?,
            (_, Some(leftover)) => fd::unread(leftover).ok()?,
            _ => 0,
        };
        self.is_counted.then_some(self.written.saturating_sub(unread))
    }

    fn close(&mut self) {
        self.waiting = VecDeque::new();
        if let Some(pipe) = self.pipe.take().filter(|_| self.written > 0 && self.is_counted) {
            self.leftover = fd::open(fd::path_of(&pipe), O_RDONLY | O_NONBLOCK).ok();
            self.is_counted = self.leftover.is_some();
        }
    }
}
