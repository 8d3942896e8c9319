//! A child process that stays outside a new user namespace, and writes its id maps.
//!
//! It shares this one's memory, since under gVisor a fork costs as much as all the rest of the set-up.

use std::ffi::{CString, c_int, c_void};
use std::io::{self, Write};
use std::os::fd::AsRawFd;

use super::abi::{CLONE_VM, EPERM, O_WRONLY, SIGCHLD, SIGKILL};
use super::convert::{c_string, check, error};
use super::ffi;
use super::process::{self, Pid, Reaped};
use crate::wire::Status;

const STACK_BYTES: usize = 16 << 10;

/// A `uid_map` or a `gid_map`, and what to write to it.
pub(crate) struct IdMap {
    path: CString,
    text: String,
}

impl IdMap {
    pub(crate) fn new(path: String, text: String) -> io::Result<IdMap> {
        Ok(IdMap { path: c_string(path)?, text })
    }
}

struct Job {
    /// A pipe that becomes readable when the maps are to be written.
    start: c_int,
    maps: [IdMap; 2],
}

/// Runs `change`, and then has the maps written with the rights that this process had before.
///
/// # Safety
///
/// This process must have no other child. Reaping that one instead would free the writer's stack
/// while it runs.
pub(crate) unsafe fn write_after(
    maps: [IdMap; 2],
    change: fn() -> io::Result<()>,
) -> io::Result<()> {
    let (start, mut send_start) = io::pipe()?;
    let job = Job { start: start.as_raw_fd(), maps };
    let mut stack = vec![0_u128; STACK_BYTES / size_of::<u128>()];
    let top = stack.as_mut_ptr_range().end.cast();
    // SAFETY: the stack is the child's alone. It and the job outlive the child, which is reaped below
    // whatever happens. The child allocates nothing, and of shared state it can write only `errno`,
    // once it is told to start, when this process no longer reads that.
    let child =
        check(unsafe { ffi::clone(write_maps, top, CLONE_VM | SIGCHLD, (&raw const job).cast()) })?;
    let changed = change().and_then(|()| send_start.write_all(&[0]));
    if changed.is_err() {
        let _ = process::kill(child as Pid, SIGKILL);
    }
    match process::reap(true) {
        Reaped::Child(_, Status::Exited { code: 0 }) => changed,
        _ => changed.and(Err(error(EPERM))),
    }
}

/// # Safety
///
/// `job` must point at a [`Job`] that outlives the call.
unsafe extern "C" fn write_maps(job: *const c_void) -> c_int {
    // SAFETY: the caller vouches for the pointer.
    let job = unsafe { &*job.cast::<Job>() };
    // SAFETY: there is room for the one byte.
    unsafe { ffi::read(job.start, [0_u8].as_mut_ptr().cast(), 1) };
    let is_written = |IdMap { path, text }: &IdMap| {
        // SAFETY: the path is NUL-terminated.
        let file = unsafe { ffi::open(path.as_ptr(), O_WRONLY) };
        // SAFETY: the pointer and the length are those of one live string.
        unsafe { ffi::write(file, text.as_ptr().cast(), text.len()) == text.len() as isize }
    };
    c_int::from(!job.maps.iter().all(is_written))
}
