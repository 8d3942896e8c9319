//! The one call that std lacks. `/proc` says the same, but a sandbox may have none.
#![allow(unsafe_code)]

use std::ffi::CStr;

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
    unsafe extern "C" {
        pub(super) fn uname(names: *mut super::utsname) -> std::ffi::c_int;
    }
}

/// The kernel's release and build, from `uname(2)`.
pub(crate) fn uname() -> String {
    // SAFETY: `utsname` holds only bytes.
    let mut names: utsname = unsafe { std::mem::zeroed() };
    // SAFETY: the kernel writes one `utsname`.
    unsafe { ffi::uname(&mut names) };
    let text = |name| CStr::from_bytes_until_nul(name).unwrap_or_default().to_string_lossy();
    format!("{} {}", text(&names.release), text(&names.version))
}
