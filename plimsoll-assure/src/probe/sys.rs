//! The one call that std lacks. `/proc` says the same, but the process tier has none.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};

/// Linux's `struct utsname`: six strings.
type Names = [[u8; 65]; 6];

unsafe extern "C" {
    fn uname(names: *mut Names) -> c_int;
}

/// The kernel's release and build.
pub(crate) fn kernel() -> String {
    let mut names: Names = [[0; 65]; 6];
    // SAFETY: the pointer is to a live value with the size and layout of `struct utsname`.
    unsafe { uname(&mut names) };
    let text = |name| CStr::from_bytes_until_nul(name).unwrap_or_default().to_string_lossy();
    format!("{} {}", text(&names[2]), text(&names[3]))
}
