//! Seccomp's user notifications.

use std::ffi::c_ulong;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use super::process::Pid;
use super::{done, ioctl};

const RECEIVE: c_ulong = 0xc050_2100;
const SEND: c_ulong = 0xc018_2101;
const ID_VALID: c_ulong = 0x4008_2102;

/// A system call that waits for an answer: `struct seccomp_notif`.
#[repr(C)]
#[derive(Default)]
pub(crate) struct Notice {
    id: u64,
    pub(crate) thread: Pid,
    flags: u32,
    pub(crate) number: u32,
    architecture: u32,
    instruction: u64,
    pub(crate) arguments: [u64; 6],
}

/// How a call that did not fail is answered.
pub(crate) enum Answer {
    /// The broker carried it out, and it returns 0.
    Done,
    /// The kernel carries it out. This is sound only if no memory was read to decide.
    Continue,
}

/// `struct seccomp_notif_resp`.
#[repr(C)]
struct Response {
    id: u64,
    value: i64,
    error: i32,
    flags: u32,
}

impl Notice {
    pub(crate) fn receive(listener: &OwnedFd) -> io::Result<Notice> {
        let mut notice = Notice::default();
        // SAFETY: the request's number encodes the size of `Notice`, which is zeroed as required.
        done(unsafe { ioctl(listener.as_raw_fd(), RECEIVE, &raw mut notice) })?;
        Ok(notice)
    }

    /// Fails if the thread is gone, in which case its id may name another by now.
    pub(crate) fn still_waits(&self, listener: &OwnedFd) -> io::Result<()> {
        // SAFETY: the request reads one `u64`.
        done(unsafe { ioctl(listener.as_raw_fd(), ID_VALID, &raw const self.id) })
    }

    pub(crate) fn answer(&self, listener: &OwnedFd, outcome: io::Result<Answer>) {
        let (error, flags) = match outcome {
            Ok(Answer::Done) => (0, 0),
            Ok(Answer::Continue) => (0, 1),
            Err(cause) => (-super::errno(&cause), 0),
        };
        let response = Response { id: self.id, value: 0, error, flags };
        // SAFETY: the request's number encodes the size of `Response`.
        unsafe { ioctl(listener.as_raw_fd(), SEND, &raw const response) };
    }
}
