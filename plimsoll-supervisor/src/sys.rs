//! The system calls that nix lacks. This is the host side's only unsafe code.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::ptr::null;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Opens a folder as a handle that only names it, and follows no link to it.
pub(crate) const FOLDER_HANDLE_FLAGS: i32 = libc::O_PATH | libc::O_DIRECTORY | libc::O_NOFOLLOW;

pub(crate) fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// Names one process, even after its id is used again.
#[derive(Debug)]
pub(crate) struct Pidfd(OwnedFd);

impl Pidfd {
    pub(crate) fn open(pid: u32) -> io::Result<Pidfd> {
        // SAFETY: `pidfd_open` takes two numbers.
        let fd = Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) })?;
        // SAFETY: the kernel has just made this descriptor, so it has no owner yet.
        Ok(Pidfd(unsafe { OwnedFd::from_raw_fd(fd as i32) }))
    }

    /// It does nothing to a process that has ended.
    pub(crate) fn kill(&self) {
        let fd = self.0.as_raw_fd();
        // SAFETY: `pidfd_send_signal` accepts null for its one pointer.
        unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, libc::SIGKILL, null::<u8>(), 0) };
    }

    /// Removes a child that has ended from the process table. A host that ignores `SIGCHLD`, or reaps every child,
    /// leaves nothing to do.
    pub(crate) fn reap(&self) {
        let (fd, flags) = (self.0.as_raw_fd(), libc::WEXITED | libc::WNOHANG);
        // SAFETY: the system call, unlike the C library's function, accepts null for both of its pointers.
        unsafe {
            libc::syscall(libc::SYS_waitid, libc::P_PIDFD, fd, null::<u8>(), flags, null::<u8>())
        };
    }

    /// Blocks for at most `timeout`, and returns whether the process has ended.
    pub(crate) fn ends_within(&self, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        loop {
            let left = PollTimeout::try_from(deadline.saturating_duration_since(Instant::now()));
            let mut watched = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
            match poll(&mut watched, left.unwrap_or(PollTimeout::MAX)) {
                Err(Errno::EINTR) => {}
                ready => return ready == Ok(1),
            }
        }
    }
}

/// The kernel's Landlock ABI.
pub(crate) fn landlock_abi() -> Result<u8, Errno> {
    const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
    // SAFETY: with `LANDLOCK_CREATE_RULESET_VERSION`, the call wants null and makes no descriptor.
    let abi = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            null::<u8>(),
            0_usize,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    };
    Errno::result(abi).map(|abi| u8::try_from(abi).unwrap_or(u8::MAX))
}

/// Allows `rights` beneath `parent`. The landlock crate would look at the file once more for each rule.
pub(crate) fn landlock_add_rule(
    ruleset: &OwnedFd,
    parent: impl AsFd,
    rights: u64,
) -> Result<(), Errno> {
    const LANDLOCK_RULE_PATH_BENEATH: i32 = 1;
    // A `landlock_path_beneath_attr`, which is packed.
    let rule = [&rights.to_ne_bytes()[..], &parent.as_fd().as_raw_fd().to_ne_bytes()].concat();
    let ruleset = ruleset.as_raw_fd();
    // SAFETY: the kernel reads those twelve bytes.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_landlock_add_rule,
            ruleset,
            LANDLOCK_RULE_PATH_BENEATH,
            rule.as_ptr(),
            0,
        )
    })
    .map(drop)
}

/// Whether two threads have one address space, if the kernel will say.
pub(crate) fn share_memory(one: u32, other: u32) -> Option<bool> {
    const KCMP_VM: i32 = 1;
    // SAFETY: `kcmp` with `KCMP_VM` takes only numbers.
    let order = unsafe { libc::syscall(libc::SYS_kcmp, one, other, KCMP_VM, 0_usize, 0_usize) };
    (order >= 0).then_some(order == 0)
}
