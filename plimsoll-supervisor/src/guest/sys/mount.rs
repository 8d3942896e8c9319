//! Namespaces and mounts.

use std::ffi::{CStr, c_char, c_int, c_ulong};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::ptr::null;

use super::fd::{O_CLOEXEC, path_of};
use super::{adopt, c_string, done, ioctl, syscall};

// `mount` and `mount_setattr` use the same four bits.
pub(crate) const READ_ONLY: u64 = 1;
pub(crate) const NO_SETUID: u64 = 2;
pub(crate) const NO_DEVICES: u64 = 4;
pub(crate) const NO_EXEC: u64 = 8;
/// For `mount` alone.
pub(crate) const NO_ACCESS_TIMES: u64 = 1024;
const ID_MAPPED: u64 = 0x10_0000;
const MS_BIND: u64 = 0x1000;
const MS_REC: u64 = 0x4000;
const MS_PRIVATE: u64 = 0x4_0000;
const AT_EMPTY_PATH: c_int = 0x1000;
const AT_RECURSIVE: c_int = 0x8000;

unsafe extern "C" {
    pub(super) fn mount(
        source: *const c_char,
        target: *const c_char,
        kind: *const c_char,
        flags: c_ulong,
        options: *const c_char,
    ) -> c_int;
    fn umount2(target: *const c_char, flags: c_int) -> c_int;
    fn pivot_root(new: *const c_char, old: *const c_char) -> c_int;
    fn sethostname(name: *const c_char, length: usize) -> c_int;
    safe fn unshare(flags: c_int) -> c_int;
    pub(super) safe fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int;
}

pub(crate) fn new_mount_namespace() -> io::Result<()> {
    done(unshare(0x2_0000))
}

pub(crate) fn new_user_namespace() -> io::Result<()> {
    done(unshare(0x1000_0000))
}

/// No mount made here reaches the host, and none of the host's later ones arrives.
pub(crate) fn stop_propagation() -> io::Result<()> {
    // SAFETY: a change of propagation reads only the target, which is a static string.
    done(unsafe { mount(null(), c"/".as_ptr(), null(), MS_REC | MS_PRIVATE, null()) })
}

pub(crate) fn mount_new(kind: &CStr, on: &File, flags: u64, options: &str) -> io::Result<()> {
    let (kind, target, options) = (kind.as_ptr(), c_string(path_of(on))?, c_string(options)?);
    // SAFETY: all four strings are NUL-terminated and outlive the call.
    done(unsafe { mount(kind, target.as_ptr(), kind, flags, options.as_ptr()) })
}

/// For a kernel without the new mount calls.
pub(crate) fn bind_by_name(source: &Path, target: &Path) -> io::Result<()> {
    let (source, target) = (c_string(source)?, c_string(target)?);
    // SAFETY: a bind reads only these two strings, which outlive the call.
    done(unsafe { mount(source.as_ptr(), target.as_ptr(), null(), MS_BIND | MS_REC, null()) })
}

/// An empty tmpfs that is attached nowhere.
pub(crate) fn detached_tmpfs() -> io::Result<File> {
    // SAFETY: `fsopen` reads one static string.
    let context = adopt(unsafe { syscall(430, c"tmpfs".as_ptr(), 1) })?;
    let fd = context.as_raw_fd();
    // SAFETY: `FSCONFIG_SET_STRING` reads two static strings.
    done(unsafe { syscall(431, fd, 1, c"mode".as_ptr(), c"755".as_ptr(), 0) })?;
    // SAFETY: `FSCONFIG_CMD_CREATE` takes null for both.
    done(unsafe { syscall(431, fd, 6, null::<u8>(), null::<u8>(), 0) })?;
    // SAFETY: `fsmount` takes three numbers.
    adopt(unsafe { syscall(432, fd, 1, NO_SETUID | NO_DEVICES) }).map(File::from)
}

/// A copy of the mounts at and beneath `source`, attached nowhere.
pub(crate) fn detached_copy(source: &File) -> io::Result<File> {
    let flags = 1 | O_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE;
    // SAFETY: `open_tree` reads one static string.
    adopt(unsafe { syscall(428, source.as_raw_fd(), c"".as_ptr(), flags) }).map(File::from)
}

/// Adds `flags` to every mount of a tree, allows devices unless they forbid it, and
/// shows its owners through a user namespace.
pub(crate) fn restrict_tree(tree: &File, flags: u64, owners: Option<&File>) -> io::Result<()> {
    let (mapped, namespace) = owners.map_or((0, 0), |fd| (ID_MAPPED, fd.as_raw_fd() as u64));
    set_attributes(tree, AT_RECURSIVE, [flags | mapped, !flags & NO_DEVICES, MS_PRIVATE, namespace])
}

/// Makes one mount read-only, and not those beneath it.
pub(crate) fn seal(mount: &File) -> io::Result<()> {
    set_attributes(mount, 0, [READ_ONLY, 0, 0, 0])
}

fn set_attributes(mount: &File, how: c_int, attributes: [u64; 4]) -> io::Result<()> {
    let (fd, size) = (mount.as_raw_fd(), size_of_val(&attributes));
    // SAFETY: `attributes` is a `struct mount_attr` of the size given, and the path is static.
    done(unsafe { syscall(442, fd, c"".as_ptr(), how | AT_EMPTY_PATH, &attributes, size) })
}

pub(crate) fn attach(tree: &File, on: &File) -> io::Result<()> {
    let empty = c"".as_ptr();
    // SAFETY: `move_mount` reads two static strings. 0x44 says that both are empty.
    done(unsafe { syscall(429, tree.as_raw_fd(), empty, on.as_raw_fd(), empty, 0x44) })
}

pub(crate) fn detach(mount: &File) -> io::Result<()> {
    let target = c_string(path_of(mount))?;
    // SAFETY: `target` is NUL-terminated and outlives the call. 2 is `MNT_DETACH`.
    done(unsafe { umount2(target.as_ptr(), 2) })
}

/// Makes `root` the root, and lets go of every mount of the host's.
pub(crate) fn pivot_into(root: impl AsFd) -> io::Result<()> {
    super::fd::enter(root)?;
    let here = c".".as_ptr();
    // SAFETY: both arguments are one static string. The old root ends up on top of the new one.
    done(unsafe { pivot_root(here, here) })?;
    // SAFETY: the argument is a static string. 2 is `MNT_DETACH`.
    done(unsafe { umount2(here, 2) })
}

pub(crate) fn name_host(name: &str) -> io::Result<()> {
    // SAFETY: the pointer and the length are those of one live string.
    done(unsafe { sethostname(name.as_ptr().cast(), name.len()) })
}

pub(crate) fn raise_loopback() -> io::Result<()> {
    let any = adopt(socket(2, 2 | O_CLOEXEC, 0))?;
    let mut request = [0_u8; 40];
    request[..2].copy_from_slice(b"lo");
    request[16] = 1;
    // SAFETY: `request` is a `struct ifreq` with a name and `IFF_UP`, as `SIOCSIFFLAGS` expects.
    done(unsafe { ioctl(any.as_raw_fd(), 0x8914, &raw const request) })
}
