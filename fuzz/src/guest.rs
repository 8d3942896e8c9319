//! What the supervisor's modules import, for those of them that are compiled here too.
//!
//! The system calls are the real ones. The thread that makes a call is a stand-in, whose memory is a buffer.

use std::cell::RefCell;
use std::io;
use std::ops::Range;

#[path = "../../plimsoll-supervisor/src/guest/loopback/socket_folder.rs"]
#[allow(dead_code, reason = "only its names are parsed")]
pub(crate) mod loopback;
#[path = "../../plimsoll-supervisor/src/guest/sys/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the targets make few of the calls")]
mod real_sys;

thread_local! {
    /// It starts at address 0.
    pub(crate) static MEMORY: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(crate) mod sys {
    pub(crate) use super::real_sys::{abi, errno, error, fd, net, process};

    pub(crate) mod ptrace {
        pub(crate) fn memory(_: super::process::Pid, address: u64) -> impl Iterator<Item = u8> {
            crate::guest::MEMORY.with_borrow(Vec::clone).into_iter().skip(address as usize)
        }
    }
}

pub(crate) mod inspect {
    pub(crate) mod listeners {
        pub(crate) fn ports() -> Vec<u16> {
            Vec::new()
        }
    }
}

pub(crate) mod command {
    pub(crate) mod broker {
        pub(crate) mod caller {
            pub(crate) use crate::guest::Thread;
        }
    }
}

/// Its descriptors are this process's own.
#[derive(Clone, Copy)]
pub(crate) struct Thread {
    /// The only one that it has open.
    pub(crate) folder: i32,
}

impl Thread {
    pub(crate) fn link_to(self, fd: i32) -> std::path::PathBuf {
        format!("/proc/self/fd/{}", if fd == self.folder { fd } else { -1 }).into()
    }

    pub(crate) fn descriptor(self, fd: i32) -> io::Result<std::fs::File> {
        sys::fd::open(self.link_to(fd), sys::abi::O_PATH)
    }

    pub(crate) fn read(self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        mapped(address, bytes.len())
            .map(|range| MEMORY.with_borrow(|all| bytes.copy_from_slice(&all[range])))
    }

    pub(crate) fn write(self, address: u64, bytes: &[u8]) -> io::Result<()> {
        mapped(address, bytes.len())
            .map(|range| MEMORY.with_borrow_mut(|all| all[range].copy_from_slice(bytes)))
    }
}

fn mapped(address: u64, length: usize) -> io::Result<Range<usize>> {
    let range = address as usize..(address as usize).saturating_add(length);
    if range.end <= MEMORY.with_borrow(Vec::len) {
        Ok(range)
    } else {
        Err(sys::error(sys::abi::EFAULT))
    }
}
