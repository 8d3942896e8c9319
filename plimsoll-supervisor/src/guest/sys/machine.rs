//! What only a machine's first process does.

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use super::fd::O_CLOEXEC;
use super::mount::{mount, socket};
use super::{X86, adopt, c_string, done, ioctl, syscall};
use crate::wire::Ids;

const AF_VSOCK: c_int = 40;
const HOST: u32 = 2;

unsafe extern "C" {
    fn connect(fd: c_int, address: *const [u32; 4], length: u32) -> c_int;
    fn clock_settime(clock: c_int, time: *const [u64; 2]) -> c_int;
    fn chroot(path: *const c_char) -> c_int;
    safe fn setfsuid(uid: u32) -> c_int;
    safe fn setfsgid(gid: u32) -> c_int;
}

pub(crate) fn mount_by_name(
    kind: &CStr,
    source: &str,
    target: &Path,
    flags: u64,
) -> io::Result<()> {
    let (source, target) = (c_string(source)?, c_string(target)?);
    // SAFETY: the three strings are NUL-terminated and outlive the call, and options may be null.
    done(unsafe { mount(source.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, std::ptr::null()) })
}

pub(crate) fn load_module(module: &File) -> io::Result<()> {
    // SAFETY: `finit_module` reads one static string.
    done(unsafe { syscall(if X86 { 313 } else { 273 }, module.as_raw_fd(), c"".as_ptr(), 0) })
}

pub(crate) fn call_host(port: u32) -> io::Result<OwnedFd> {
    let line = adopt(socket(AF_VSOCK, 1 | O_CLOEXEC, 0))?;
    // SAFETY: on a little-endian machine the four words are a `struct sockaddr_vm`.
    done(unsafe { connect(line.as_raw_fd(), &[AF_VSOCK as u32, port, HOST, 0], 16) }).map(|()| line)
}

pub(crate) fn set_clock(nanos: u64) -> io::Result<()> {
    // SAFETY: the two words are a `struct timespec`.
    done(unsafe { clock_settime(0, &[nanos / 1_000_000_000, nanos % 1_000_000_000]) })
}

/// Adds 32 bytes to the kernel's pool, and has its generators start afresh from it.
pub(crate) fn reseed(seed: &[u8; 32]) -> io::Result<()> {
    let random = File::open("/dev/urandom")?;
    let entropy = [&256_u32.to_ne_bytes()[..], &32_u32.to_ne_bytes(), seed].concat();
    // SAFETY: `RNDADDENTROPY` reads a count of bits, a length, and that many bytes.
    done(unsafe { ioctl(random.as_raw_fd(), 0x4008_5203, entropy.as_ptr()) })?;
    // SAFETY: `RNDRESEEDCRNG` takes no argument.
    done(unsafe { ioctl(random.as_raw_fd(), 0x5207) })
}

/// New files belong to `user`, while this process keeps its right to mount.
pub(crate) fn make_files_as(user: Ids) {
    setfsgid(user.gid);
    setfsuid(user.uid);
}

/// An initramfs cannot be pivoted away from.
pub(crate) fn change_root(root: impl AsFd) -> io::Result<()> {
    super::fd::enter(root)?;
    // SAFETY: the argument is a static string.
    done(unsafe { chroot(c".".as_ptr()) })
}
