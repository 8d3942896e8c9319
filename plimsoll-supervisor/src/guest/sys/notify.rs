//! Seccomp's user notifications. See `seccomp_unotify(2)`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use super::abi::*;
use super::convert::{check, done, errno};
use super::ffi::ioctl;

/// How a call that did not fail is answered.
pub(crate) enum Answer {
    /// The broker carried it out, and it returns 0.
    Done,
    Value(i64),
    /// [`seccomp_notif::give`] has answered it.
    Given,
    /// The kernel carries it out, with whatever its memory holds by then. This is sound only if no memory was read
    /// to decide, or if the call would be harmless with any arguments.
    Continue,
}

/// Has the keeper and its caller take turns on one CPU, which halves the cost of a call. It takes Linux 6.6.
pub(crate) fn wake_synchronously(listener: &OwnedFd) {
    // SAFETY: the request takes a number.
    unsafe {
        ioctl(
            listener.as_raw_fd(),
            SECCOMP_IOCTL_NOTIF_SET_FLAGS,
            SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP,
        )
    };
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

    /// Answers with a new file descriptor of the caller's, and returns its number. Of `flags`, `O_CLOEXEC` counts.
    pub(crate) fn give(&self, listener: &OwnedFd, file: impl AsFd, flags: i32) -> io::Result<i64> {
        let (srcfd, newfd_flags) = (file.as_fd().as_raw_fd() as u32, (flags & O_CLOEXEC) as u32);
        let add = |flags| {
            let request = seccomp_notif_addfd { id: self.id, flags, srcfd, newfd: 0, newfd_flags };
            // SAFETY: the request reads one `seccomp_notif_addfd`.
            check(unsafe {
                ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request)
            })
        };
        match add(SECCOMP_ADDFD_FLAG_SEND) {
            // Linux 5.13 takes two steps.
            Err(cause) if errno(&cause) == EINVAL => {
                add(0).inspect(|number| self.answer(listener, Ok(Answer::Value(*number))))
            }
            given => given,
        }
    }

    pub(crate) fn answer(&self, listener: &OwnedFd, outcome: io::Result<Answer>) {
        let mut response = seccomp_notif_resp { id: self.id, val: 0, error: 0, flags: 0 };
        match outcome {
            Ok(Answer::Done) => {}
            Ok(Answer::Value(value)) => response.val = value,
            Ok(Answer::Given) => return,
            Ok(Answer::Continue) => response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE,
            Err(cause) => response.error = -errno(&cause),
        }
        // SAFETY: the request reads one `seccomp_notif_resp`.
        unsafe { ioctl(listener.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
    }
}
