//! What only a machine's first process does.

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::time::Duration;

use super::abi::*;
use super::convert::{c_string, done};
use super::fd::fchdir;
use super::ffi::{self, syscall};
use crate::wire::Ids;

const SEED_BYTES: usize = 32;

/// `mount(2)`, on a path that may pass through symbolic links.
pub(crate) fn mount_by_name(
    kind: &CStr,
    source: &str,
    target: &Path,
    flags: u64,
    options: &str,
) -> io::Result<()> {
    let (source, target, options) = (c_string(source)?, c_string(target)?, c_string(options)?);
    // SAFETY: the four strings are NUL-terminated and outlive the call.
    done(unsafe {
        ffi::mount(source.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, options.as_ptr())
    })
}

/// `finit_module(2)`.
pub(crate) fn finit_module(module: &File) -> io::Result<()> {
    // SAFETY: the call reads one static string.
    done(unsafe { syscall(SYS_finit_module, module.as_raw_fd(), c"".as_ptr(), 0) })
}

/// `clock_settime(2)`, for the time of day.
pub(crate) fn clock_settime(since_epoch: Duration) -> io::Result<()> {
    let time = timespec {
        tv_sec: since_epoch.as_secs() as i64,
        tv_nsec: since_epoch.subsec_nanos().into(),
    };
    // SAFETY: the call reads one `timespec`.
    done(unsafe { ffi::clock_settime(CLOCK_REALTIME, &time) })
}

/// Adds the seed to the kernel's pool, and has its generators start afresh from it. See `random(4)`.
pub(crate) fn reseed(seed: &[u8; SEED_BYTES]) -> io::Result<()> {
    #[repr(C)]
    struct Entropy {
        header: rand_pool_info,
        buf: [u8; SEED_BYTES],
    }
    let random = File::open("/dev/urandom")?;
    let buf_size = SEED_BYTES as c_int;
    let header = rand_pool_info { entropy_count: buf_size * u8::BITS as c_int, buf_size };
    let entropy = Entropy { header, buf: *seed };
    // SAFETY: `RNDADDENTROPY` reads the header, and the `buf_size` bytes that follow it.
    done(unsafe { ffi::ioctl(random.as_raw_fd(), RNDADDENTROPY, &raw const entropy) })?;
    // SAFETY: `RNDRESEEDCRNG` takes no argument.
    done(unsafe { ffi::ioctl(random.as_raw_fd(), RNDRESEEDCRNG) })
}

/// New files belong to `user`, while this process keeps its right to mount. See `setfsuid(2)`.
pub(crate) fn set_fs_ids(user: Ids) {
    ffi::setfsgid(user.gid);
    ffi::setfsuid(user.uid);
}

/// `chroot(2)`, since `pivot_root` cannot leave an initramfs.
pub(crate) fn chroot(root: impl AsFd) -> io::Result<()> {
    fchdir(root)?;
    // SAFETY: the argument is a static string.
    done(unsafe { ffi::chroot(c".".as_ptr()) })
}
