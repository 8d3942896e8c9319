//! What std cannot do with the names in a folder.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use super::abi::*;
use super::convert::{adopt, c_string, check, done};
use super::ffi::{self, syscall};

/// `mknod(2)`, for what is not a device.
pub(crate) fn mknod(path: &Path, mode: u32) -> io::Result<()> {
    let path = c_string(path)?;
    // SAFETY: `path` is NUL-terminated and outlives the call.
    done(unsafe { syscall(SYS_mknodat, AT_FDCWD, path.as_ptr(), mode, 0) })
}

/// `renameat2(2)`.
pub(crate) fn rename(from: &Path, to: &Path, flags: u32) -> io::Result<()> {
    let (from, to) = (c_string(from)?, c_string(to)?);
    // SAFETY: both strings are NUL-terminated and outlive the call.
    done(unsafe { syscall(SYS_renameat2, AT_FDCWD, from.as_ptr(), AT_FDCWD, to.as_ptr(), flags) })
}

/// Gives an open file a further name, with `linkat(2)`.
pub(crate) fn link(file: impl AsFd, to: &Path) -> io::Result<()> {
    let (from, to) = (c_string(super::fd::path_of(&file))?, c_string(to)?);
    // SAFETY: both strings are NUL-terminated and outlive the call.
    done(unsafe { ffi::linkat(AT_FDCWD, from.as_ptr(), AT_FDCWD, to.as_ptr(), AT_SYMLINK_FOLLOW) })
}

/// Runs `work` with another `umask(2)`.
pub(crate) fn with_umask<T>(mask: u32, work: impl FnOnce() -> T) -> T {
    let usual = ffi::umask(mask);
    let outcome = work();
    ffi::umask(usual);
    outcome
}

/// `inotify_init1(2)`, with `O_CLOEXEC`.
pub(crate) fn inotify_init(flags: c_int) -> io::Result<OwnedFd> {
    // SAFETY: `inotify_init1` returns a new file descriptor.
    unsafe { adopt(ffi::inotify_init1(flags | O_CLOEXEC)) }
}

/// `inotify_add_watch(2)`.
pub(crate) fn inotify_add_watch(instance: &OwnedFd, path: &Path, mask: u32) -> io::Result<i64> {
    let path = c_string(path)?;
    // SAFETY: `path` is NUL-terminated and outlives the call.
    check(unsafe { ffi::inotify_add_watch(instance.as_raw_fd(), path.as_ptr(), mask) })
}
