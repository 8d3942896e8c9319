//! A stand-in for `/dev/tty` on a gVisor that cannot open it, where a password prompt or a pager needs it.
//!
//! It is a link to the highest file descriptor that a process can have. Only a command with a terminal inherits
//! that one. A program that closes all it has inherited still cannot open `/dev/tty`.

use std::fs::{self, File};
use std::io;
use std::os::fd::{OwnedFd, RawFd};

use crate::sys::abi::{EIO, RLIMIT_NOFILE};
use crate::sys::{self, confine, fd};

const PATH: &str = "/dev/tty";
/// Each fork copies a table that reaches up to it.
const MAX_DESCRIPTORS: u64 = 1 << 16;

/// Call it with no controlling terminal. A kernel that has the device then fails with `ENXIO`.
pub(crate) fn replace_if_broken() -> io::Result<()> {
    if !File::open(PATH).is_err_and(|cause| sys::errno(&cause) == EIO) {
        return Ok(());
    }
    fs::remove_file(PATH)?;
    std::os::unix::fs::symlink(format!("/proc/self/fd/{}", number()?), PATH)
}

/// Makes the stand-in, if there is one, lead to `terminal` for this process and its children.
pub(crate) fn lead_to(terminal: &OwnedFd) -> io::Result<()> {
    if !fs::read_link(PATH).is_ok_and(|target| target.starts_with("/proc")) {
        return Ok(());
    }
    let usual_limit = confine::raise_rlimit(RLIMIT_NOFILE)?;
    fd::leak_duplicate(terminal, number()?)?;
    confine::setrlimit(RLIMIT_NOFILE, &usual_limit)
}

fn number() -> io::Result<RawFd> {
    Ok(confine::getrlimit(RLIMIT_NOFILE)?.rlim_max.min(MAX_DESCRIPTORS) as RawFd - 1)
}
