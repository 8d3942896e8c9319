//! Pseudoterminals. See `pty(7)` and `ioctl_tty(2)`.

use std::ffi::{c_int, c_uint};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

use super::abi::*;
use super::convert::done;
use super::process::Pid;
use super::{fd, ffi};
use crate::wire::WindowSize;

/// The two ends of a pty.
pub(crate) struct Pty {
    /// It does not block.
    pub(crate) master: File,
    pub(crate) slave: File,
}

/// Neither end becomes this process's controlling terminal.
pub(crate) fn open_pty() -> io::Result<Pty> {
    let master = fd::open("/dev/ptmx", O_RDWR | O_NOCTTY)?;
    fd::set_nonblocking(&master)?;
    let is_locked: c_int = 0;
    // SAFETY: `TIOCSPTLCK` reads one `int`.
    done(unsafe { ffi::ioctl(master.as_raw_fd(), TIOCSPTLCK, &raw const is_locked) })?;
    let slave = fd::open(slave_path(&master)?, O_RDWR | O_NOCTTY)?;
    Ok(Pty { master, slave })
}

/// `ptsname(3)`.
pub(crate) fn slave_path(master: &File) -> io::Result<PathBuf> {
    let mut number: c_uint = 0;
    // SAFETY: `TIOCGPTN` writes one `unsigned int`.
    done(unsafe { ffi::ioctl(master.as_raw_fd(), TIOCGPTN, &raw mut number) })?;
    Ok(format!("/dev/pts/{number}").into())
}

/// `tcgetattr(3)`.
pub(crate) fn attributes(terminal: &File) -> io::Result<termios> {
    let mut attributes = termios::default();
    // SAFETY: `TCGETS` writes one `termios` of the kernel's.
    done(unsafe { ffi::ioctl(terminal.as_raw_fd(), TCGETS, &raw mut attributes) })?;
    Ok(attributes)
}

/// `tcsetattr(3)`.
pub(crate) fn set_attributes(terminal: &File, attributes: &termios) -> io::Result<()> {
    // SAFETY: `TCSETS` reads one `termios` of the kernel's.
    done(unsafe { ffi::ioctl(terminal.as_raw_fd(), TCSETS, std::ptr::from_ref(attributes)) })
}

/// Linux also sends `SIGWINCH` to the foreground group.
pub(crate) fn set_size(terminal: &File, size: WindowSize) -> io::Result<()> {
    let size = winsize { ws_row: size.rows, ws_col: size.columns, ..Default::default() };
    // SAFETY: `TIOCSWINSZ` reads one `winsize`.
    done(unsafe { ffi::ioctl(terminal.as_raw_fd(), TIOCSWINSZ, &raw const size) })
}

/// Makes `terminal` the controlling terminal of the session that this process leads.
pub(crate) fn set_controlling(terminal: impl AsFd) -> io::Result<()> {
    let steals: c_int = 0;
    // SAFETY: `TIOCSCTTY` takes a number.
    done(unsafe { ffi::ioctl(terminal.as_fd().as_raw_fd(), TIOCSCTTY, steals) })
}

/// `tcgetpgrp(3)`.
pub(crate) fn foreground_group(terminal: impl AsFd) -> Option<Pid> {
    let mut group: Pid = 0;
    // SAFETY: `TIOCGPGRP` writes one `pid_t`.
    unsafe { ffi::ioctl(terminal.as_fd().as_raw_fd(), TIOCGPGRP, &raw mut group) };
    // To `kill`, the groups 0 and 1 would mean this process's own, and every process.
    (group > 1).then_some(group)
}
