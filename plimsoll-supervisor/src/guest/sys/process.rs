//! Processes: making, naming, signalling and reaping them.

use std::ffi::{CStr, CString, OsString, c_char, c_int, c_long};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::ptr::{null, null_mut};

use super::fd::{O_CLOEXEC, O_NONBLOCK};
use super::{X86, adopt, c_string, check, control, done, prctl, syscall};
use crate::wire::{Kernel, Status};

pub(crate) type Pid = i32;

pub(crate) const SIGINT: i32 = 2;
pub(crate) const SIGKILL: i32 = 9;
pub(crate) const SIGCONT: i32 = 18;
const SIGCHLD: i32 = 17;

const WNOHANG: c_int = 1;
const WEXITED: c_int = 4;
const WNOWAIT: c_int = 0x0100_0000;
const WALL: c_int = 0x4000_0000;

/// `sigset_t`.
type Signals = [u64; 16];

mod c {
    use super::{Pid, Signals, c_char, c_int};

    unsafe extern "C" {
        pub(super) fn fork() -> Pid;
        pub(super) fn execve(
            path: *const c_char,
            argv: *const *const c_char,
            env: *const *const c_char,
        ) -> c_int;
        pub(super) fn waitid(kind: c_int, id: Pid, info: *mut [u64; 16], flags: c_int) -> c_int;
        pub(super) fn waitpid(pid: Pid, status: *mut c_int, flags: c_int) -> Pid;
        pub(super) fn getrusage(who: c_int, usage: *mut [u64; 34]) -> c_int;
        pub(super) fn signal(number: c_int, handler: usize) -> usize;
        pub(super) fn sigprocmask(how: c_int, set: *const Signals, old: *mut Signals) -> c_int;
        pub(super) fn signalfd(fd: c_int, set: *const Signals, flags: c_int) -> c_int;
        pub(super) fn uname(names: *mut [[u8; 65]; 6]) -> c_int;
        pub(super) safe fn kill(pid: Pid, signal: c_int) -> c_int;
        pub(super) safe fn getpgid(pid: Pid) -> Pid;
        pub(super) safe fn setsid() -> Pid;
        pub(super) safe fn umask(mask: u32) -> u32;
        pub(super) safe fn _exit(code: c_int) -> !;
    }
}

/// What [`reap`] found.
pub(crate) enum Reaped {
    Child(Pid, Status),
    AllRunning,
    NoChildren,
}

/// Returns the child's id in the parent, and `None` in the child.
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the supervisor has one thread, so the child inherits no lock that is held.
    check(unsafe { c::fork() }).map(|pid| (pid != 0).then_some(pid as Pid))
}

/// Like [`fork`], into new user, mount, pid, net, ipc, uts and cgroup namespaces.
pub(crate) fn fork_isolated() -> io::Result<Option<Pid>> {
    let (flags, none): (c_long, c_long) = (0x7e02_0000 | c_long::from(SIGCHLD), 0);
    // SAFETY: with no stack and no sharing flag this is a fork of a process with one thread. The C
    // library's note of the thread's id goes stale, and only its thread functions read that.
    let pid = unsafe { syscall(if X86 { 56 } else { 220 }, flags, none, none, none, none) };
    check(pid).map(|pid| (pid != 0).then_some(pid as Pid))
}

/// Exits without dropping anything.
pub(crate) fn exit(code: i32) -> ! {
    c::_exit(code)
}

/// Returns only if the program could not be executed.
pub(crate) fn execute(path: &Path, argv: &[OsString], env: &[OsString]) -> io::Error {
    let strings = |words: &[OsString]| words.iter().map(c_string).collect::<io::Result<Vec<_>>>();
    let pointers = |words: &[CString]| -> Vec<_> {
        words.iter().map(|word| word.as_ptr()).chain([null()]).collect()
    };
    let (Ok(path), Ok(argv), Ok(env)) = (c_string(path), strings(argv), strings(env)) else {
        return super::error(super::EINVAL);
    };
    let (argv_pointers, env_pointers) = (pointers(&argv), pointers(&env));
    // SAFETY: both arrays end in null, and point at NUL-terminated strings that outlive the call.
    unsafe { c::execve(path.as_ptr(), argv_pointers.as_ptr(), env_pointers.as_ptr()) };
    io::Error::last_os_error()
}

pub(crate) fn reap(wait: bool) -> Reaped {
    let mut status = 0;
    // SAFETY: `status` is a live integer.
    match unsafe { c::waitpid(-1, &mut status, WALL | if wait { 0 } else { WNOHANG }) } {
        -1 => Reaped::NoChildren,
        0 => Reaped::AllRunning,
        pid => Reaped::Child(
            pid,
            match (status & 0x7f) as u8 {
                0 => Status::Exited { code: (status >> 8) as u8 },
                signal => Status::Signaled { signal },
            },
        ),
    }
}

/// Waits until a child has ended, and leaves it unreaped so that its id stays taken.
pub(crate) fn await_end(child: Pid) {
    let mut info = [0; 16];
    // SAFETY: `info` has the size and alignment of `siginfo_t`.
    unsafe { c::waitid(1, child, &mut info, WEXITED | WNOWAIT | WALL) };
}

/// The microseconds of CPU time of all reaped descendants, and the largest one's resident bytes.
pub(crate) fn usage_of_children() -> (u64, u64) {
    let mut usage = [0; 34];
    // SAFETY: `usage` is aligned for `struct rusage`, and as large as musl's, which is the largest.
    unsafe { c::getrusage(-1, &mut usage) };
    let [user, user_micros, system, system_micros, largest, ..] = usage;
    ((user + system) * 1_000_000 + user_micros + system_micros, largest << 10)
}

pub(crate) fn signal(pid: Pid, signal: i32) -> io::Result<()> {
    done(c::kill(pid, signal))
}

pub(crate) fn signal_thread(process: Pid, thread: Pid, signal: i32) -> io::Result<()> {
    // SAFETY: `tgkill` takes three numbers.
    done(unsafe { syscall(if X86 { 234 } else { 131 }, process, thread, signal) })
}

/// A pidfd: it names one process, even after its id is used again.
pub(crate) fn pin(pid: Pid) -> io::Result<OwnedFd> {
    // SAFETY: `pidfd_open` takes two numbers.
    adopt(unsafe { syscall(434, pid, 0) })
}

pub(crate) fn signal_pinned(process: &OwnedFd, signal: i32) -> io::Result<()> {
    // SAFETY: `pidfd_send_signal` accepts null for its one pointer.
    done(unsafe { syscall(424, process.as_raw_fd(), signal, null::<u8>(), 0) })
}

pub(crate) fn group_of(pid: Pid) -> Option<Pid> {
    Some(c::getpgid(pid)).filter(|group| *group > 0)
}

pub(crate) fn lead_session() -> io::Result<()> {
    done(c::setsid())
}

/// Orphaned descendants become this process's children.
pub(crate) fn adopt_orphans() -> io::Result<()> {
    control(36, 1).map(drop)
}

/// A change of user undoes this.
pub(crate) fn die_with_parent() -> io::Result<()> {
    control(1, SIGKILL as u64).map(drop)
}

pub(crate) fn set_name(name: &CStr) {
    // SAFETY: `PR_SET_NAME` reads a NUL-terminated string.
    unsafe { prctl(15, name.as_ptr()) };
}

/// Undoes the dispositions and the umask that the host passed on.
pub(crate) fn reset_inheritance() {
    for number in 1..=64 {
        // SAFETY: handler 0 is `SIG_DFL`.
        unsafe { c::signal(number, 0) };
    }
    c::umask(0o022);
}

pub(crate) fn block_signals(all: bool) {
    let set = [if all { u64::MAX } else { 0 }; 16];
    // SAFETY: `set` is a `sigset_t`, and the old mask may be null.
    unsafe { c::sigprocmask(2, &set, null_mut()) };
}

/// A descriptor that is readable after a child has ended or stopped. Signals must be blocked.
pub(crate) fn child_events() -> io::Result<OwnedFd> {
    let mut set = [0; 16];
    set[0] = 1 << (SIGCHLD - 1);
    // SAFETY: `set` is a `sigset_t`.
    adopt(unsafe { c::signalfd(-1, &set, O_CLOEXEC | O_NONBLOCK) })
}

pub(crate) fn kernel() -> Kernel {
    let mut names = [[0; 65]; 6];
    // SAFETY: `names` has the layout of `struct utsname`.
    unsafe { c::uname(&mut names) };
    let [release, version] = [&names[2], &names[3]].map(|name| {
        CStr::from_bytes_until_nul(name).unwrap_or_default().to_string_lossy().into_owned()
    });
    Kernel { release, version }
}
