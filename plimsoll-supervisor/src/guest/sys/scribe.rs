//! A process that writes files later, with the rights that this one has now.
//!
//! It shares this one's memory, since under gVisor a fork costs as much as all the rest of the set-up.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::os::fd::AsRawFd;

use super::process::{self, Reaped};
use super::{EPERM, c_string, check, error};
use crate::wire::Status;

const CLONE_VM: c_int = 0x100;
const SIGCHLD: c_int = 17;

unsafe extern "C" {
    #[allow(improper_ctypes, reason = "C only hands the pointer back")]
    fn clone(
        run: extern "C" fn(&Job) -> c_int,
        stack: *mut u128,
        flags: c_int,
        job: &Job,
        ...
    ) -> c_int;
    fn open(path: *const c_char, flags: c_int, ...) -> c_int;
    fn read(fd: c_int, bytes: *mut c_void, count: usize) -> isize;
    fn write(fd: c_int, bytes: *const c_void, count: usize) -> isize;
}

struct Job {
    cue: c_int,
    files: [(CString, String); 2],
}

/// Runs `change`, and then has each text written to its file. Call it while there is no other child.
pub(crate) fn write_after(
    files: [(String, String); 2],
    change: fn() -> io::Result<()>,
) -> io::Result<()> {
    let [(first, one), (second, other)] = files;
    let (cue, mut give_cue) = io::pipe()?;
    let job =
        Job { cue: cue.as_raw_fd(), files: [(c_string(first)?, one), (c_string(second)?, other)] };
    let mut stack = vec![0_u128; 1024];
    // SAFETY: the stack is the child's alone. It and the job outlive the child, which is reaped below
    // whatever happens. The child allocates nothing, and of shared state it can write only `errno`,
    // after the cue, when this process no longer reads that.
    let child =
        check(unsafe { clone(scribe, stack.as_mut_ptr_range().end, CLONE_VM | SIGCHLD, &job) })?;
    let changed = change().and_then(|()| io::Write::write_all(&mut give_cue, &[0]));
    if changed.is_err() {
        let _ = process::signal(child as i32, process::SIGKILL);
    }
    match process::reap(true) {
        Reaped::Child(_, Status::Exited { code: 0 }) => changed,
        _ => changed.and(Err(error(EPERM))),
    }
}

extern "C" fn scribe(job: &Job) -> c_int {
    // SAFETY: there is room for the one byte.
    unsafe { read(job.cue, [0_u8].as_mut_ptr().cast(), 1) };
    let is_written = |(path, text): &(CString, String)| {
        // SAFETY: the path ends in a NUL. 1 is `O_WRONLY`.
        let file = unsafe { open(path.as_ptr(), 1) };
        // SAFETY: the pointer and the length are those of one live string.
        unsafe { write(file, text.as_ptr().cast(), text.len()) == text.len() as isize }
    };
    c_int::from(!job.files.iter().all(is_written))
}
