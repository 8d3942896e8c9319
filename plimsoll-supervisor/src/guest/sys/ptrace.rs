//! Watching another process's system calls. See `ptrace(2)`.

use std::ffi::{c_int, c_long, c_ulong};
use std::io;

use super::abi::*;
use super::convert::done;
use super::ffi::{self, syscall};
use super::process::{Pid, prctl};

/// Why a traced thread has stopped or ended.
pub(crate) enum Event {
    SystemCall,
    Executed,
    /// The signal is passed on by [`resume`].
    Signal(c_int),
    /// A signal has stopped its whole process.
    GroupStop,
    Other,
    Ended {
        is_success: bool,
    },
}

/// A system call that a thread is entering or leaving.
pub(crate) struct SystemCall {
    pub(crate) number: u32,
    /// On aarch64, the result has taken the place of the first one when the thread leaves.
    pub(crate) arguments: [u64; 6],
    /// `None` on entry. On x86_64, a call that fails with `ENOSYS` looks the same.
    pub(crate) result: Option<i64>,
}

/// Lets this process's parent, and that one's descendants, trace it where Yama would forbid that.
pub(crate) fn allow_tracing_by_family() {
    // SAFETY: `PR_SET_PTRACER` takes a number. It fails on a kernel without Yama.
    let _ = unsafe { prctl(PR_SET_PTRACER, c_ulong::from(std::os::unix::process::parent_id())) };
}

/// Traces a process and all that it starts. It first stops when it executes a program.
pub(crate) fn seize(process: Pid) -> io::Result<()> {
    let children = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
    request(PTRACE_SEIZE, process, children | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC)
}

/// Waits for any traced thread. `None` once there is none.
pub(crate) fn wait() -> Option<(Pid, Event)> {
    const STOPPED: c_int = 0x7f;
    const SYSTEM_CALL: c_int = SIGTRAP | 0x80;
    let mut status = 0;
    // SAFETY: `status` is a live integer.
    let thread = unsafe { ffi::waitpid(-1, &mut status, __WALL) };
    let event = match (status & 0xff, status >> 8 & 0xff, status >> 16) {
        (STOPPED, SYSTEM_CALL, _) => Event::SystemCall,
        (STOPPED, signal, 0) => Event::Signal(signal),
        (STOPPED, _, PTRACE_EVENT_EXEC) => Event::Executed,
        (STOPPED, signal, PTRACE_EVENT_STOP) if signal != SIGTRAP => Event::GroupStop,
        (STOPPED, ..) => Event::Other,
        _ => Event::Ended { is_success: status == 0 },
    };
    (thread > 0).then_some((thread, event))
}

/// Lets a thread go on from `event` as it would without a tracer.
pub(crate) fn resume(thread: Pid, event: &Event) {
    // It may have been killed meanwhile.
    let _ = match event {
        Event::Ended { .. } => Ok(()),
        Event::GroupStop => request(PTRACE_LISTEN, thread, 0),
        Event::Signal(signal) => request(PTRACE_SYSCALL, thread, *signal as usize),
        _ => request(PTRACE_SYSCALL, thread, 0),
    };
}

/// Reads it from the registers, since gVisor lacks `PTRACE_GET_SYSCALL_INFO`.
pub(crate) fn system_call(thread: Pid) -> Option<SystemCall> {
    // `user_regs_struct`, which is longer on aarch64.
    let mut registers = [0_u64; 34];
    let mut buffer =
        iovec { iov_base: registers.as_mut_ptr().cast(), iov_len: size_of_val(&registers) };
    // SAFETY: the kernel writes at most `iov_len` bytes at `iov_base`, and then the length that it wrote.
    done(unsafe {
        syscall(SYS_ptrace, PTRACE_GETREGSET, c_long::from(thread), NT_PRSTATUS, &raw mut buffer)
    })
    .ok()?;
    let (number, arguments, result) = if cfg!(target_arch = "x86_64") {
        // `orig_rax`, then `rdi`, `rsi`, `rdx`, `r10`, `r8` and `r9`, and then `rax`.
        (
            15,
            [14, 13, 12, 7, 9, 8],
            Some(registers[10] as i64).filter(|rax| *rax != -i64::from(ENOSYS)),
        )
    } else {
        // The kernel sets `x7` to 1 on the way out.
        (8, [0, 1, 2, 3, 4, 5], (registers[7] == 1).then_some(registers[0] as i64))
    };
    Some(SystemCall {
        number: registers[number] as u32,
        arguments: arguments.map(|index| registers[index]),
        result,
    })
}

/// The bytes of a stopped thread's memory from `address` on. They end at a page that is not mapped.
pub(crate) fn memory(thread: Pid, address: u64) -> impl Iterator<Item = u8> {
    let peek = move |index: u64| {
        let (at, mut word) = ((address & !7).checked_add(8 * index)?, [0_u8; 8]);
        // SAFETY: the system call, unlike the C library's function, writes one word at its last argument.
        done(unsafe {
            syscall(SYS_ptrace, PTRACE_PEEKDATA, c_long::from(thread), at, word.as_mut_ptr())
        })
        .ok()?;
        Some(word)
    };
    (0..).map_while(peek).flatten().skip(address as usize & 7)
}

/// For the requests that take a number.
fn request(request: c_long, thread: Pid, number: usize) -> io::Result<()> {
    // SAFETY: no caller passes a request that reads or writes memory.
    done(unsafe { syscall(SYS_ptrace, request, c_long::from(thread), 0_usize, number) })
}
