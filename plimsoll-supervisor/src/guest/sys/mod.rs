//! The system calls that std lacks.
//!
//! All of the supervisor's unsafe code is here, but for its entry point and the calls of
//! [`fd::close_others`], [`idmap_writer::write_after`] and [`loader::enter`].
#![allow(unsafe_code)]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("the supervisor knows the system calls of x86_64 and aarch64 Linux only");

pub(crate) mod abi;
pub(crate) mod confine;
mod convert;
pub(crate) mod fd;
mod ffi;
pub(crate) mod idmap_writer;
pub(crate) mod loader;
pub(crate) mod machine;
pub(crate) mod memory;
pub(crate) mod mount;
pub(crate) mod names;
pub(crate) mod net;
pub(crate) mod notify;
pub(crate) mod process;
pub(crate) mod ptrace;
pub(crate) mod tty;

pub(crate) use convert::{errno, error};

// The code in `inspect` is shared with the host, whose `sys` module has these names too.
pub(crate) use {confine::is_root, fd::FOLDER_HANDLE_FLAGS, process::share_memory};
