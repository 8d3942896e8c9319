//! Seccomp's user notifications. See `seccomp_unotify(2)`.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use super::abi::*;
use super::convert::{done, errno};
use super::ffi::ioctl;

/// How a call that did not fail is answered.
pub(crate) enum Answer {
    /// The broker carried it out, and it returns 0.
    Done,
    /// The kernel carries it out. This is sound only if no memory was read to decide.
    Continue,
}

impl seccomp_notif {
    /// Takes a system call that waits for an answer. Its `pid` is the id of the calling thread.
    pub(crate) fn receive(listener: &OwnedFd) -> io::Result<seccomp_notif> {
        let mut notif = seccomp_notif::default();
        // SAFETY: the request writes one `seccomp_notif`, which is zeroed as required.
        done(unsafe { ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_RECV, &raw mut notif) })?;
        Ok(notif)
    }

    /// Fails if the thread is gone, in which case its id may name another by now.
    pub(crate) fn check_id_valid(&self, listener: &OwnedFd) -> io::Result<()> {
        // SAFETY: the request reads one `u64`.
        done(unsafe {
            ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const self.id)
        })
    }

    pub(crate) fn answer(&self, listener: &OwnedFd, outcome: io::Result<Answer>) {
        let mut response = seccomp_notif_resp { id: self.id, val: 0, error: 0, flags: 0 };
        match outcome {
            Ok(Answer::Done) => {}
            Ok(Answer::Continue) => response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE,
            Err(cause) => response.error = -errno(&cause),
        }
        // SAFETY: the request reads one `seccomp_notif_resp`.
        unsafe { ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
    }
}
