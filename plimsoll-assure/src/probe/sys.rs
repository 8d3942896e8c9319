//! The calls that std lacks.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::os::fd::AsRawFd;

pub(crate) const EAFNOSUPPORT: c_int = 97;
pub(crate) const O_NOCTTY: c_int = 0o400;
const SOL_SOCKET: c_int = 1;
const SO_BINDTOIFINDEX: c_int = 62;

#[repr(C)]
#[allow(non_camel_case_types, reason = "this is the kernel's name")]
struct utsname {
    sysname: [u8; 65],
    nodename: [u8; 65],
    release: [u8; 65],
    version: [u8; 65],
    machine: [u8; 65],
    domainname: [u8; 65],
}

mod ffi {
    use std::ffi::c_int;

    unsafe extern "C" {
        pub(super) fn uname(names: *mut super::utsname) -> c_int;
        pub(super) fn getsockopt(
            fd: c_int,
            level: c_int,
            name: c_int,
            value: *mut c_int,
            size: *mut u32,
        ) -> c_int;
        pub(super) fn setsockopt(
            fd: c_int,
            level: c_int,
            name: c_int,
            value: *const c_int,
            size: u32,
        ) -> c_int;
    }
}

/// The kernel's release and build, from `uname(2)`. `/proc` says the same, but a sandbox may have none.
pub(crate) fn uname() -> String {
    // SAFETY: `utsname` holds only bytes.
    let mut names: utsname = unsafe { std::mem::zeroed() };
    // SAFETY: the kernel writes one `utsname`.
    unsafe { ffi::uname(&mut names) };
    let text = |name| CStr::from_bytes_until_nul(name).unwrap_or_default().to_string_lossy();
    format!("{} {}", text(&names.release), text(&names.version))
}

/// Whether the socket is still bound to the first device, which is the loopback, after an attempt to free it.
pub(crate) fn is_tied_to_loopback(socket: &impl AsRawFd) -> bool {
    let (fd, mut index, mut size) = (socket.as_raw_fd(), 0, size_of::<c_int>() as u32);
    // SAFETY: the kernel reads one integer, which has the size given.
    unsafe { ffi::setsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &index, size) };
    // SAFETY: the kernel writes at most that integer, and the size.
    unsafe { ffi::getsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &mut index, &mut size) };
    index == 1
}
