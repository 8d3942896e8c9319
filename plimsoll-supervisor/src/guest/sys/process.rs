//! Processes: making, naming, signalling and reaping them.

use std::ffi::{CStr, CString, OsString, c_int, c_long, c_ulong};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::ptr::{null, null_mut};

use super::abi::*;
use super::convert::{adopt, c_string, check, done, error};
use super::ffi::{self, syscall};
use crate::wire::{Kernel, Status};

pub(crate) type Pid = i32;

const DEFAULT_UMASK: u32 = 0o022;

/// What [`reap`] found.
pub(crate) enum Reaped {
    Child(Pid, Status),
    AllRunning,
    NoChildren,
}

/// What all reaped descendants have used.
pub(crate) struct Usage {
    pub(crate) cpu_us: u64,
    /// The resident bytes of the largest one.
    pub(crate) peak_memory: u64,
}

/// `fork(2)`. Returns the child's id in the parent, and `None` in the child.
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the supervisor has one thread, so the child inherits no lock that is held.
    check(unsafe { ffi::fork() }).map(|pid| (pid != 0).then_some(pid as Pid))
}

/// Like [`fork`], into new namespaces. See `clone(2)`.
pub(crate) fn fork_isolated() -> io::Result<Option<Pid>> {
    let namespaces = CLONE_NEWUSER
        | CLONE_NEWNS
        | CLONE_NEWPID
        | CLONE_NEWNET
        | CLONE_NEWIPC
        | CLONE_NEWUTS
        | CLONE_NEWCGROUP;
    fork_with(namespaces)
}

/// The same on gVisor's kernel, but for mounts: it would give that namespace to the old user namespace.
pub(crate) fn fork_isolated_on_gvisor() -> io::Result<Option<Pid>> {
    fork_with(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC)
}

/// Like [`fork`], but the new process is a child of this one's parent.
pub(crate) fn fork_sibling() -> io::Result<Option<Pid>> {
    fork_with(CLONE_PARENT)
}

/// `flags` must share nothing.
fn fork_with(flags: c_int) -> io::Result<Option<Pid>> {
    let flags = c_long::from(flags | SIGCHLD);
    let none: c_long = 0;
    // SAFETY: with no stack and no sharing flag this is a fork of a process with one thread. The C
    // library's copy of the thread's id goes stale, and only its thread functions read that.
    let pid = unsafe { syscall(SYS_clone, flags, none, none, none, none) };
    check(pid).map(|pid| (pid != 0).then_some(pid as Pid))
}

/// `_exit(2)`, which drops nothing.
pub(crate) fn exit(code: i32) -> ! {
    ffi::_exit(code)
}

/// `execve(2)`. Returns only if the program could not be executed.
pub(crate) fn execve(path: &Path, argv: &[OsString], env: &[OsString]) -> io::Error {
    let strings = |words: &[OsString]| words.iter().map(c_string).collect::<io::Result<Vec<_>>>();
    let pointers = |words: &[CString]| -> Vec<_> {
        words.iter().map(|word| word.as_ptr()).chain([null()]).collect()
    };
    let (Ok(path), Ok(argv), Ok(env)) = (c_string(path), strings(argv), strings(env)) else {
        return error(EINVAL);
    };
    let (argv_pointers, env_pointers) = (pointers(&argv), pointers(&env));
    // SAFETY: both arrays end in null, and point at NUL-terminated strings that outlive the call.
    unsafe { ffi::execve(path.as_ptr(), argv_pointers.as_ptr(), env_pointers.as_ptr()) };
    io::Error::last_os_error()
}

/// Reaps any one child, with `waitpid(2)`.
pub(crate) fn reap(wait: bool) -> Reaped {
    let mut status = 0;
    // SAFETY: `status` is a live integer.
    match unsafe { ffi::waitpid(-1, &mut status, __WALL | if wait { 0 } else { WNOHANG }) } {
        -1 => Reaped::NoChildren,
        0 => Reaped::AllRunning,
        pid => Reaped::Child(pid, decode_status(status)),
    }
}

pub(super) fn decode_status(raw: c_int) -> Status {
    // The bits of `WTERMSIG`. They are all set for a tracee that has stopped.
    const SIGNAL_BITS: c_int = 0x7f;
    match ExitStatus::from_raw(raw).code() {
        Some(code) => Status::Exited { code: code as u8 },
        None => Status::Signaled { signal: (raw & SIGNAL_BITS) as u8 },
    }
}

/// Waits until a child has ended, and leaves it unreaped so that its id stays taken. See `waitid(2)`.
pub(crate) fn wait_without_reaping(child: Pid) {
    let mut info = siginfo_t::default();
    // SAFETY: the kernel writes one `siginfo_t`.
    unsafe { ffi::waitid(P_PID, child, &mut info, WEXITED | WNOWAIT | __WALL) };
}

/// Asks `getrusage(2)`.
pub(crate) fn usage_of_children() -> Usage {
    let mut usage = rusage::default();
    // SAFETY: the call writes one `rusage`.
    unsafe { ffi::getrusage(RUSAGE_CHILDREN, &mut usage) };
    let micros = |time: timeval| time.tv_sec * 1_000_000 + time.tv_usec;
    Usage {
        cpu_us: micros(usage.ru_utime) + micros(usage.ru_stime),
        peak_memory: usage.ru_maxrss * 1024,
    }
}

/// `kill(2)`.
pub(crate) fn kill(pid: Pid, signal: i32) -> io::Result<()> {
    done(ffi::kill(pid, signal))
}

/// `tgkill(2)`.
pub(crate) fn tgkill(process: Pid, thread: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: the call takes three numbers.
    done(unsafe { syscall(SYS_tgkill, process, thread, signal) })
}

/// `pidfd_open(2)`. A pidfd names one process, even after its id is used again.
pub(crate) fn pidfd_open(pid: Pid) -> io::Result<OwnedFd> {
    // SAFETY: the call takes two numbers.
    let fd = unsafe { syscall(SYS_pidfd_open, pid, 0) };
    // SAFETY: `pidfd_open` returns a new file descriptor.
    unsafe { adopt(fd) }
}

/// `pidfd_send_signal(2)`.
pub(crate) fn pidfd_send_signal(pidfd: &OwnedFd, signal: i32) -> io::Result<()> {
    // SAFETY: the call accepts null for its one pointer.
    done(unsafe { syscall(SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal, null::<u8>(), 0) })
}

/// Whether two threads have one address space, if the kernel will say. See `kcmp(2)`.
pub(crate) fn share_memory(one: u32, other: u32) -> Option<bool> {
    // SAFETY: with `KCMP_VM` the call takes only numbers.
    let order = unsafe { syscall(SYS_kcmp, one, other, KCMP_VM, 0_usize, 0_usize) };
    (order >= 0).then_some(order == 0)
}

/// `getpgid(2)`.
pub(crate) fn getpgid(pid: Pid) -> Option<Pid> {
    Some(ffi::getpgid(pid)).filter(|group| *group > 0)
}

/// Makes this process the leader of a new group, with `setpgid(2)`.
pub(crate) fn lead_new_group() -> io::Result<()> {
    done(ffi::setpgid(0, 0))
}

/// `setsid(2)`.
pub(crate) fn setsid() -> io::Result<()> {
    done(ffi::setsid())
}

/// Orphaned descendants become this process's children. See `prctl(2)`.
pub(crate) fn set_child_subreaper() -> io::Result<()> {
    // SAFETY: `PR_SET_CHILD_SUBREAPER` takes a number.
    unsafe { prctl(PR_SET_CHILD_SUBREAPER, true.into()) }.map(drop)
}

/// This process is killed when its parent dies. A change of user undoes that. See `prctl(2)`.
pub(crate) fn set_pdeathsig() -> io::Result<()> {
    // SAFETY: `PR_SET_PDEATHSIG` takes a number.
    unsafe { prctl(PR_SET_PDEATHSIG, SIGKILL as c_ulong) }.map(drop)
}

/// Sets the name that `ps` shows. See `prctl(2)`.
pub(crate) fn set_name(name: &CStr) {
    // SAFETY: `PR_SET_NAME` reads a NUL-terminated string.
    unsafe { ffi::prctl(PR_SET_NAME, name.as_ptr()) };
}

/// `prctl(2)`, with one argument.
///
/// # Safety
///
/// `option` must not treat its argument as a pointer.
pub(super) unsafe fn prctl(option: c_int, value: c_ulong) -> io::Result<i64> {
    let none: c_ulong = 0;
    // SAFETY: the caller vouches that the kernel reads and writes no memory for this option.
    check(unsafe { ffi::prctl(option, value, none, none, none) })
}

/// Resets the signal dispositions and the umask that were inherited from the host.
pub(crate) fn reset_signals_and_umask() {
    for number in 1..=_NSIG {
        // SAFETY: `SIG_DFL` installs no handler.
        unsafe { ffi::signal(number, SIG_DFL) };
    }
    ffi::umask(DEFAULT_UMASK);
}

/// Blocks all signals or none, with `sigprocmask(2)`.
pub(crate) fn block_signals(all: bool) {
    let set = sigset_t { bits: [if all { u64::MAX } else { 0 }; _] };
    // SAFETY: the call reads one `sigset_t`, and the old mask may be null.
    unsafe { ffi::sigprocmask(SIG_SETMASK, &set, null_mut()) };
}

/// Runs `work`, and ends any wait in it with `EINTR` after a few milliseconds. All signals must be blocked.
pub(crate) fn without_waiting<T>(work: impl FnOnce() -> T) -> T {
    extern "C" fn ignore(_: c_int) {}
    let tick = |tv_usec| {
        let times = [(); 2].map(|()| timeval { tv_sec: 0, tv_usec });
        // SAFETY: the call reads an `itimerval`, which is two `timeval`s, and the old one may be null.
        unsafe { ffi::setitimer(ITIMER_REAL, &times, null_mut()) };
    };
    // SAFETY: the handler does nothing.
    unsafe { ffi::signal(SIGALRM, ignore as *const () as usize) };
    ffi::siginterrupt(SIGALRM, true.into());
    let set = sigset_t { bits: [!(1 << (SIGALRM - 1)); _] };
    // SAFETY: the call reads one `sigset_t`, and the old mask may be null.
    unsafe { ffi::sigprocmask(SIG_SETMASK, &set, null_mut()) };
    tick(5000);
    let outcome = work();
    tick(0);
    block_signals(true);
    outcome
}

/// A `signalfd(2)` that is readable after a child has ended or stopped. Signals must be blocked.
pub(crate) fn sigchld_fd() -> io::Result<OwnedFd> {
    let mut set = sigset_t { bits: [0; _] };
    set.bits[0] = 1 << (SIGCHLD - 1);
    // SAFETY: the call reads one `sigset_t`.
    let fd = unsafe { ffi::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK) };
    // SAFETY: given -1, `signalfd` returns a new file descriptor.
    unsafe { adopt(fd) }
}

/// `uname(2)`.
pub(crate) fn uname() -> Kernel {
    // SAFETY: `utsname` holds only bytes.
    let mut names: utsname = unsafe { std::mem::zeroed() };
    // SAFETY: the kernel writes one `utsname`.
    unsafe { ffi::uname(&mut names) };
    let text =
        |name| CStr::from_bytes_until_nul(name).unwrap_or_default().to_string_lossy().into_owned();
    Kernel { release: text(&names.release), version: text(&names.version) }
}
