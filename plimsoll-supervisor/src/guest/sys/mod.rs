//! The system calls that std lacks. This is the supervisor's only unsafe code.
//!
//! The supervisor is built without Cargo, so it declares what it needs of the C library itself.
#![allow(unsafe_code)]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("the supervisor knows the system calls of x86_64 and aarch64 Linux only");

pub(crate) mod confine;
pub(crate) mod fd;
pub(crate) mod machine;
pub(crate) mod mount;
pub(crate) mod net;
pub(crate) mod notify;
pub(crate) mod process;
pub(crate) mod scribe;

use std::ffi::{CString, OsStr, c_int, c_long, c_ulong};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

pub(crate) const EPERM: i32 = 1;
pub(crate) const ENOENT: i32 = 2;
pub(crate) const ESRCH: i32 = 3;
pub(crate) const EIO: i32 = 5;
pub(crate) const EBADF: i32 = 9;
pub(crate) const EACCES: i32 = 13;
pub(crate) const EFAULT: i32 = 14;
pub(crate) const EBUSY: i32 = 16;
pub(crate) const EEXIST: i32 = 17;
pub(crate) const ENOTDIR: i32 = 20;
pub(crate) const EINVAL: i32 = 22;
pub(crate) const ENAMETOOLONG: i32 = 36;
pub(crate) const ENOSYS: i32 = 38;

/// Opens a folder as a handle that only names it, and follows no link to it.
pub(crate) const FOLDER_HANDLE_FLAGS: c_int = fd::O_PATH | fd::O_DIRECTORY | fd::O_NOFOLLOW;

const X86: bool = cfg!(target_arch = "x86_64");
const AT_FDCWD: c_int = -100;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    fn prctl(option: c_int, ...) -> c_int;
    fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
    safe fn geteuid() -> u32;
}

/// Skips std's start-up work, which would cost every launch a read of `/proc/self/maps`.
#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn main() -> c_int {
    crate::run()
}

pub(crate) fn is_root() -> bool {
    geteuid() == 0
}

/// Whether two threads are known to have one address space.
pub(crate) fn share_memory(one: u32, other: u32) -> bool {
    // SAFETY: `kcmp` with `KCMP_VM` takes only numbers.
    unsafe { syscall(if X86 { 312 } else { 272 }, one, other, 1, 0_usize, 0_usize) == 0 }
}

pub(crate) fn error(errno: i32) -> io::Error {
    io::Error::from_raw_os_error(errno)
}

pub(crate) fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(EIO)
}

fn check(returned: impl Into<i64>) -> io::Result<i64> {
    match returned.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

fn done(returned: impl Into<i64>) -> io::Result<()> {
    check(returned).map(drop)
}

/// Takes what a call that makes a new descriptor returned.
fn adopt(returned: impl Into<i64>) -> io::Result<OwnedFd> {
    let fd = check(returned)? as c_int;
    // SAFETY: every caller passes a descriptor that the kernel has just made, so it has no owner yet.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| error(EINVAL))
}

/// A `prctl` whose argument is a number.
fn control(option: c_int, value: c_ulong) -> io::Result<i64> {
    let none: c_ulong = 0;
    // SAFETY: none of the options that this module passes takes a pointer.
    check(unsafe { prctl(option, value, none, none, none) })
}
