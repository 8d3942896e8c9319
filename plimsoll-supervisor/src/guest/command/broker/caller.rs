//! The thread that has made a call, and what the broker can learn of it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::process_tree;
use crate::sys::abi::*;
use crate::sys::process::Pid;
use crate::sys::{self, fd, memory, names};

/// Most paths are shorter, and reading is paid for by the byte.
const USUAL_PATH_BYTES: usize = 256;

/// A call that waits for its answer.
pub(super) struct Request<'a> {
    pub(super) thread: Thread,
    pub(super) call: seccomp_data,
    notif: &'a seccomp_notif,
    listener: &'a OwnedFd,
}

/// Unless it is traced, its id can be reused as soon as it is killed. See [`Request::check_waiting`].
#[derive(Clone, Copy)]
pub(super) struct Thread {
    pub(super) id: Pid,
}

impl<'a> Request<'a> {
    pub(super) fn new(notif: &'a seccomp_notif, listener: &'a OwnedFd) -> Request<'a> {
        Request { thread: Thread { id: notif.pid }, call: notif.data, notif, listener }
    }

    /// If this succeeds, all that was learned by the thread's id until now was the caller's.
    pub(super) fn check_waiting(&self) -> io::Result<()> {
        self.notif.check_id_valid(self.listener)
    }

    pub(super) fn process(&self) -> io::Result<Pid> {
        let process =
            process_tree::status_field(self.thread.id, "Tgid:").ok_or(sys::error(ESRCH))?;
        self.check_waiting().map(|()| process)
    }

    /// See [`seccomp_notif::give`].
    pub(super) fn give(&self, file: impl AsFd, flags: i32) -> io::Result<i64> {
        self.notif.give(self.listener, file, flags)
    }
}

impl Thread {
    /// The link in `/proc` to one of its open files, or for `AT_FDCWD` to its current folder.
    pub(super) fn link_to(self, fd: i32) -> PathBuf {
        match fd {
            AT_FDCWD => format!("/proc/{}/cwd", self.id).into(),
            fd => format!("/proc/{}/fd/{fd}", self.id).into(),
        }
    }

    /// A handle that only names that file.
    pub(super) fn descriptor(self, fd: i32) -> io::Result<File> {
        fd::open(self.link_to(fd), O_PATH)
            .map_err(|cause| if sys::errno(&cause) == ENOENT { sys::error(EBADF) } else { cause })
    }

    /// Runs `work` with the thread's umask.
    pub(super) fn with_umask<T>(self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let text = process_tree::status_text(format!("/proc/{}/status", self.id), "Umask:");
        let mask = text.and_then(|text| u32::from_str_radix(&text, 8).ok());
        names::with_umask(mask.ok_or(sys::error(ESRCH))?, work)
    }

    pub(super) fn path(self, address: u64) -> io::Result<PathBuf> {
        for size in [USUAL_PATH_BYTES, PATH_MAX] {
            let mut bytes = vec![0; size];
            let count = self.read_some(address, &mut bytes)?;
            if let Some(end) = bytes[..count].iter().position(|byte| *byte == 0) {
                bytes.truncate(end);
                return Ok(OsString::from_vec(bytes).into());
            }
        }
        Err(sys::error(ENAMETOOLONG))
    }

    pub(super) fn numbers<const N: usize>(self, address: u64) -> io::Result<[i64; N]> {
        let mut words = [[0; size_of::<i64>()]; N];
        self.read(address, words.as_flattened_mut())?;
        Ok(words.map(i64::from_ne_bytes))
    }

    pub(super) fn read(self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        if self.read_some(address, bytes)? < bytes.len() { Err(sys::error(EFAULT)) } else { Ok(()) }
    }

    /// Stops early at a page that is not mapped.
    pub(super) fn read_some(self, address: u64, bytes: &mut [u8]) -> io::Result<usize> {
        match memory::read(self.id, address, bytes) {
            Err(cause) if is_filtered(&cause) => {
                self.memory(O_RDONLY)?.read_at(bytes, address).map_err(|_| sys::error(EFAULT))
            }
            read => read,
        }
    }

    /// Only for a thread that is traced.
    pub(super) fn write(self, address: u64, bytes: &[u8]) -> io::Result<()> {
        match memory::write(self.id, address, bytes) {
            Ok(count) if count == bytes.len() => Ok(()),
            Err(cause) if is_filtered(&cause) => {
                self.memory(O_WRONLY)?.write_all_at(bytes, address).map_err(|_| sys::error(EFAULT))
            }
            _ => Err(sys::error(EFAULT)),
        }
    }

    fn memory(self, flags: i32) -> io::Result<File> {
        fd::open(format!("/proc/{}/mem", self.id), flags)
    }
}

/// Some container runtimes deny the quick way to another process's memory.
fn is_filtered(cause: &io::Error) -> bool {
    [EPERM, ENOSYS].contains(&sys::errno(cause))
}
