//! Watching and changing another process's system calls. See `ptrace(2)`.

use std::ffi::{c_int, c_long, c_ulong};
use std::io;

use super::abi::*;
use super::convert::{check, done, error};
use super::ffi::{self, syscall};
use super::process::{Pid, decode_status, prctl};
use crate::wire::Status;

/// Why a traced thread has stopped or ended.
pub(crate) enum Event {
    SystemCall,
    Executed,
    /// The signal is passed on by [`resume`].
    Signal(c_int),
    /// A signal has stopped its whole process.
    GroupStop,
    Other,
    Ended(Status),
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

/// What a tracer asks for, beyond the stops at each fork and signal. A child inherits it.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) dies_with_tracer: bool,
    pub(crate) stops_at_exec: bool,
}

impl Options {
    /// Traces a process and all that it starts.
    pub(crate) fn seize(self, process: Pid) -> io::Result<()> {
        request(PTRACE_SEIZE, process, self.bits())
    }

    /// For a thread that has stopped.
    pub(crate) fn set(self, thread: Pid) -> io::Result<()> {
        request(PTRACE_SETOPTIONS, thread, self.bits())
    }

    fn bits(self) -> usize {
        let children = PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE;
        let ending = if self.dies_with_tracer { PTRACE_O_EXITKILL } else { 0 };
        children
            | ending
            | PTRACE_O_TRACESYSGOOD
            | if self.stops_at_exec { PTRACE_O_TRACEEXEC } else { 0 }
    }
}

/// Makes a running thread stop before it next returns from the kernel.
pub(crate) fn interrupt(thread: Pid) -> io::Result<()> {
    request(PTRACE_INTERRUPT, thread, 0)
}

/// The next event of any child or traced thread. It fails once there is none, and is `None` only without `waits`.
pub(crate) fn next_event(waits: bool) -> io::Result<Option<(Pid, Event)>> {
    next_event_of(-1, waits)
}

fn next_event_of(thread: Pid, waits: bool) -> io::Result<Option<(Pid, Event)>> {
    const STOPPED: c_int = 0x7f;
    const SYSTEM_CALL: c_int = SIGTRAP | 0x80;
    let mut status = 0;
    // SAFETY: `status` is a live integer.
    let thread = check(unsafe {
        ffi::waitpid(thread, &mut status, __WALL | if waits { 0 } else { WNOHANG })
    })?;
    let event = match (status & 0xff, status >> 8 & 0xff, status >> 16) {
        (STOPPED, SYSTEM_CALL, _) => Event::SystemCall,
        (STOPPED, signal, 0) => Event::Signal(signal),
        (STOPPED, _, PTRACE_EVENT_EXEC) => Event::Executed,
        (STOPPED, signal, PTRACE_EVENT_STOP) if signal != SIGTRAP => Event::GroupStop,
        (STOPPED, ..) => Event::Other,
        _ => Event::Ended(decode_status(status)),
    };
    Ok((thread > 0).then_some((thread as Pid, event)))
}

/// Lets a thread go on from `event` as it would without a tracer.
pub(crate) fn resume(thread: Pid, event: &Event, stops_at_calls: bool) {
    let how = if stops_at_calls { PTRACE_SYSCALL } else { PTRACE_CONT };
    // It may have been killed meanwhile.
    let _ = match event {
        Event::Ended(_) => Ok(()),
        Event::GroupStop => request(PTRACE_LISTEN, thread, 0),
        Event::Signal(signal) => request(how, thread, *signal as usize),
        _ => request(how, thread, 0),
    };
}

/// At [`Event::Executed`]: the id that the thread had until then.
pub(crate) fn former_id(thread: Pid) -> Option<Pid> {
    let mut id: c_ulong = 0;
    // SAFETY: the request writes one `unsigned long`.
    done(unsafe {
        syscall(SYS_ptrace, PTRACE_GETEVENTMSG, c_long::from(thread), 0_usize, &raw mut id)
    })
    .ok()?;
    Some(id as Pid)
}

/// A stopped thread's `user_regs_struct`. Calls are read from it, since gVisor lacks `PTRACE_GET_SYSCALL_INFO`.
#[derive(Clone, Copy)]
pub(crate) struct Registers([u64; if X86_64 { 27 } else { 34 }]);

const X86_64: bool = cfg!(target_arch = "x86_64");
/// `orig_rax`, or `x8`.
const NUMBER: usize = if X86_64 { 15 } else { 8 };
/// `rdi`, `rsi`, `rdx`, `r10`, `r8` and `r9`, or `x0` to `x5`.
const ARGUMENTS: [usize; 6] = if X86_64 { [14, 13, 12, 7, 9, 8] } else { [0, 1, 2, 3, 4, 5] };
const RESULT: usize = if X86_64 { 10 } else { 0 };
const INSTRUCTION: usize = if X86_64 { 16 } else { 32 };
const STACK: usize = if X86_64 { 19 } else { 31 };

impl Registers {
    pub(crate) fn read(thread: Pid) -> io::Result<Registers> {
        let mut registers = Registers([0; _]);
        transfer(PTRACE_GETREGSET, thread, NT_PRSTATUS, &mut registers.0).map(|()| registers)
    }

    pub(crate) fn write(mut self, thread: Pid) -> io::Result<()> {
        transfer(PTRACE_SETREGSET, thread, NT_PRSTATUS, &mut self.0)
    }

    pub(crate) fn call(&self) -> SystemCall {
        let result = self.result();
        // On aarch64, the kernel sets `x7` to 1 on the way out.
        let has_ended = if X86_64 { result != -i64::from(ENOSYS) } else { self.0[7] == 1 };
        SystemCall {
            number: self.0[NUMBER] as u32,
            arguments: ARGUMENTS.map(|index| self.0[index]),
            result: has_ended.then_some(result),
        }
    }

    /// In the order of `user_regs_struct`.
    pub(crate) fn words(&self) -> &[u64] {
        &self.0
    }

    /// For a thread that has stopped just after a call: has it make one more, and returns the result.
    pub(crate) fn make_call(
        self,
        thread: Pid,
        number: c_long,
        arguments: &[u64],
    ) -> io::Result<u64> {
        let mut other = self.with_arguments(std::array::from_fn(|index| {
            arguments.get(index).map_or(0, |word| *word)
        }));
        other.0[NUMBER] = number as u64;
        other.rewound().write(thread)?;
        for _way_in_and_out in 0..2 {
            request(PTRACE_SYSCALL, thread, 0)?;
            let Some((_, Event::SystemCall)) = next_event_of(thread, true)? else {
                return Err(error(EINTR));
            };
        }
        let result = Registers::read(thread)?.result();
        u64::try_from(result).map_err(|_| error(-result as c_int))
    }

    pub(crate) fn stack_pointer(&self) -> u64 {
        self.0[STACK]
    }

    pub(crate) fn result(&self) -> i64 {
        self.0[RESULT] as i64
    }

    pub(crate) fn with_result(mut self, result: i64) -> Registers {
        self.0[RESULT] = result as u64;
        self
    }

    pub(crate) fn with_arguments(mut self, arguments: [u64; 6]) -> Registers {
        for (index, value) in ARGUMENTS.into_iter().zip(arguments) {
            self.0[index] = value;
        }
        self
    }

    /// Has a thread that is entering a call make another one instead.
    pub(crate) fn replace_call(
        self,
        thread: Pid,
        number: c_long,
        arguments: [u64; 6],
    ) -> io::Result<()> {
        let mut other = self.with_arguments(arguments);
        other.0[NUMBER] = number as u64;
        other.write(thread)?;
        if X86_64 {
            Ok(())
        } else {
            transfer(PTRACE_SETREGSET, thread, NT_ARM_SYSTEM_CALL, &mut [number as u64])
        }
    }

    /// For registers from the entry of a call: those with which the thread is about to make it.
    pub(crate) fn rewound(mut self) -> Registers {
        self.0[INSTRUCTION] -= if X86_64 { 2 } else { 4 };
        if X86_64 { self.with_result(self.0[NUMBER] as i64) } else { self }
    }
}

/// A stopped thread's floating-point registers, in the format of `FXSAVE`.
pub(crate) fn floating_point(thread: Pid) -> io::Result<[u64; 64]> {
    let mut words = [0; _];
    transfer(PTRACE_GETREGSET, thread, NT_PRFPREG, &mut words).map(|()| words)
}

/// The arguments with which a stopped thread has called `rseq(2)`, if it has, and if the kernel tells (from Linux 5.13).
pub(crate) fn rseq_arguments(thread: Pid) -> Option<[u64; 4]> {
    let mut words = [0_u64; 3];
    let request = PTRACE_GET_RSEQ_CONFIGURATION;
    // SAFETY: the kernel writes at most this many bytes.
    check(unsafe {
        syscall(SYS_ptrace, request, c_long::from(thread), size_of_val(&words), &raw mut words)
    })
    .ok()?;
    let [address, size_and_signature, _] = words;
    (address != 0).then_some([
        address,
        size_and_signature & 0xffff_ffff,
        0,
        size_and_signature >> 32,
    ])
}

fn transfer(request: c_long, thread: Pid, set: usize, words: &mut [u64]) -> io::Result<()> {
    let mut buffer = iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(words) };
    // SAFETY: the kernel uses at most `iov_len` bytes at `iov_base`, and then writes the length that it used.
    done(unsafe { syscall(SYS_ptrace, request, c_long::from(thread), set, &raw mut buffer) })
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
