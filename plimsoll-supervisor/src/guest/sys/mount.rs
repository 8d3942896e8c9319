//! Namespaces and mounts.

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::ptr::null;

use super::abi::*;
use super::convert::{adopt, c_string, done};
use super::fd::{fchdir, path_of};
use super::ffi::{self, syscall};

// Callers give `MS_*` flags to both `mount` and `mount_setattr`, which agree on these four.
const _: () = assert!(
    MS_RDONLY == MOUNT_ATTR_RDONLY
        && MS_NOSUID == MOUNT_ATTR_NOSUID
        && MS_NODEV == MOUNT_ATTR_NODEV
        && MS_NOEXEC == MOUNT_ATTR_NOEXEC
);

/// `unshare(2)`, with `CLONE_NEW*` flags.
pub(crate) fn unshare(namespaces: c_int) -> io::Result<()> {
    done(ffi::unshare(namespaces))
}

/// No mount made here reaches the host, and none of the host's later ones arrives. See `mount(2)`.
pub(crate) fn make_all_private() -> io::Result<()> {
    // SAFETY: a change of propagation reads only the target, which is a static string.
    done(unsafe { ffi::mount(null(), c"/".as_ptr(), null(), MS_REC | MS_PRIVATE, null()) })
}

/// Mounts a new file system on an open folder, with `mount(2)`.
pub(crate) fn mount_new(kind: &CStr, on: &File, flags: u64, options: &str) -> io::Result<()> {
    let target = c_string(path_of(on))?;
    let options = c_string(options)?;
    // SAFETY: all four strings are NUL-terminated and outlive the call.
    done(unsafe {
        ffi::mount(kind.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, options.as_ptr())
    })
}

/// A recursive bind with `mount(2)`, for a kernel without `open_tree`.
pub(crate) fn bind_by_name(source: &Path, target: &Path) -> io::Result<()> {
    let (source, target) = (c_string(source)?, c_string(target)?);
    // SAFETY: a bind reads only these two strings, which outlive the call.
    done(unsafe { ffi::mount(source.as_ptr(), target.as_ptr(), null(), MS_BIND | MS_REC, null()) })
}

/// An empty tmpfs that is attached nowhere. See `fsopen(2)`, `fsconfig(2)` and `fsmount(2)`.
pub(crate) fn detached_tmpfs() -> io::Result<File> {
    // SAFETY: the call reads one static string.
    let opened = unsafe { syscall(SYS_fsopen, c"tmpfs".as_ptr(), FSOPEN_CLOEXEC) };
    // SAFETY: `fsopen` returns a new file descriptor.
    let context = unsafe { adopt(opened) }?;
    let fd = context.as_raw_fd();
    // SAFETY: this command reads two static strings.
    done(unsafe {
        syscall(SYS_fsconfig, fd, FSCONFIG_SET_STRING, c"mode".as_ptr(), c"755".as_ptr(), 0)
    })?;
    // SAFETY: this command takes null for both pointers.
    done(unsafe { syscall(SYS_fsconfig, fd, FSCONFIG_CMD_CREATE, null::<u8>(), null::<u8>(), 0) })?;
    // SAFETY: the call takes three numbers.
    let mounted =
        unsafe { syscall(SYS_fsmount, fd, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV) };
    // SAFETY: `fsmount` returns a new file descriptor.
    unsafe { adopt(mounted) }.map(File::from)
}

/// A copy of the mounts at and beneath `source`, attached nowhere. See `open_tree(2)`.
pub(crate) fn open_tree(source: &File) -> io::Result<File> {
    let flags = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE;
    // SAFETY: the call reads one static string.
    let tree = unsafe { syscall(SYS_open_tree, source.as_raw_fd(), c"".as_ptr(), flags) };
    // SAFETY: `open_tree` returns a new file descriptor.
    unsafe { adopt(tree) }.map(File::from)
}

/// Adds `flags` to every mount of a tree, allows devices unless `flags` forbids them, and maps its
/// owners through the user namespace `idmap`. See `mount_setattr(2)`.
pub(crate) fn restrict_tree(tree: &File, flags: u64, idmap: Option<&File>) -> io::Result<()> {
    let mut attributes = mount_attr {
        attr_set: flags,
        attr_clr: !flags & MOUNT_ATTR_NODEV,
        propagation: MS_PRIVATE,
        userns_fd: 0,
    };
    if let Some(namespace) = idmap {
        attributes.attr_set |= MOUNT_ATTR_IDMAP;
        attributes.userns_fd = namespace.as_raw_fd() as u64;
    }
    mount_setattr(tree, AT_RECURSIVE, &attributes)
}

/// Makes one mount read-only, and not those beneath it. See `mount_setattr(2)`.
pub(crate) fn set_read_only(mount: &File) -> io::Result<()> {
    mount_setattr(mount, 0, &mount_attr { attr_set: MOUNT_ATTR_RDONLY, ..mount_attr::default() })
}

fn mount_setattr(mount: &File, flags: c_int, attributes: &mount_attr) -> io::Result<()> {
    let fd = mount.as_raw_fd();
    let size = size_of::<mount_attr>();
    // SAFETY: `attributes` has the size given, and the path is static.
    done(unsafe {
        syscall(SYS_mount_setattr, fd, c"".as_ptr(), flags | AT_EMPTY_PATH, attributes, size)
    })
}

/// Attaches a tree, with `move_mount(2)`.
pub(crate) fn move_mount(tree: &File, on: &File) -> io::Result<()> {
    let empty = c"".as_ptr();
    let flags = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH;
    // SAFETY: the call reads two static strings.
    done(unsafe { syscall(SYS_move_mount, tree.as_raw_fd(), empty, on.as_raw_fd(), empty, flags) })
}

/// Detaches a mount, with `umount2(2)`.
pub(crate) fn umount(mount: &File) -> io::Result<()> {
    let target = c_string(path_of(mount))?;
    // SAFETY: `target` is NUL-terminated and outlives the call.
    done(unsafe { ffi::umount2(target.as_ptr(), MNT_DETACH) })
}

/// Makes `root` the root with `pivot_root(2)`, and detaches every mount of the host's.
pub(crate) fn pivot_root(root: impl AsFd) -> io::Result<()> {
    fchdir(root)?;
    let here = c".".as_ptr();
    // SAFETY: both arguments are one static string.
    done(unsafe { ffi::pivot_root(here, here) })?;
    // The old root is now mounted on top of the new one.
    // SAFETY: the argument is a static string.
    done(unsafe { ffi::umount2(here, MNT_DETACH) })
}

/// `sethostname(2)`.
pub(crate) fn sethostname(name: &str) -> io::Result<()> {
    // SAFETY: the pointer and the length are those of one live string.
    done(unsafe { ffi::sethostname(name.as_ptr().cast(), name.len()) })
}
