//! Converts between C's strings, return values and error numbers, and Rust's.

use std::ffi::{CString, OsStr, c_int};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use super::abi::{EINVAL, EIO};

pub(crate) fn error(errno: i32) -> io::Error {
    io::Error::from_raw_os_error(errno)
}

pub(crate) fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(EIO)
}

/// Turns a return value of -1 into the error in `errno`.
pub(super) fn check(returned: impl Into<i64>) -> io::Result<i64> {
    match returned.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Like [`check`], for a call that returns nothing else.
pub(super) fn done(returned: impl Into<i64>) -> io::Result<()> {
    check(returned).map(drop)
}

/// Like [`check`], for a call that returns a new file descriptor.
///
/// # Safety
///
/// `returned` must be -1, or an open file descriptor that nothing else owns.
pub(super) unsafe fn adopt(returned: impl Into<i64>) -> io::Result<OwnedFd> {
    let fd = check(returned)? as c_int;
    // SAFETY: it is not -1, so the caller vouches that it is open and has no owner.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub(super) fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| error(EINVAL))
}
