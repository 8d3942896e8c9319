//! What a child inherits at a fork, besides its memory and its file descriptors.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use crate::process_tree;
use crate::sys;
use crate::sys::abi::{EINVAL, SYS_brk, SYS_rt_sigaction, SYS_sigaltstack};
use crate::sys::process::Pid;
use crate::sys::ptrace::{self, Registers};

/// The size of the kernel's `sigset_t`.
pub(super) const SIGNAL_SET_BYTES: u64 = 8;

pub(super) struct ProcessState {
    pub(super) registers: Registers,
    pub(super) floating_point: [u64; 64],
    pub(super) blocked_signals: u64,
    /// Each signal that is caught or ignored, with the kernel's `struct sigaction`.
    pub(super) actions: Vec<(u64, [u64; 4])>,
    /// A `stack_t`.
    pub(super) signal_stack: [u64; 3],
    /// The addresses with which `struct prctl_mm_map` starts.
    pub(super) layout: [u64; 11],
    pub(super) auxiliary_vector: Vec<u8>,
    pub(super) name: Vec<u8>,
    pub(super) rseq: Option<[u64; 4]>,
}

impl ProcessState {
    /// An address beneath all that the stack holds, with room for the answer to a system call.
    pub(super) fn spare_stack(registers: &Registers) -> u64 {
        (registers.stack_pointer() - 256) & !15
    }

    /// What `/proc` does not show, the child is made to ask for.
    pub(super) fn read(child: Pid, registers: Registers) -> io::Result<ProcessState> {
        let path = |name| format!("/proc/{child}/{name}");
        let (memory, room) = (File::open(path("mem"))?, ProcessState::spare_stack(&registers));
        let ask = |number, arguments: &[u64]| {
            let mut answer = [[0; 8]; 4];
            registers.make_call(child, number, arguments)?;
            memory
                .read_exact_at(answer.as_flattened_mut(), room)
                .map(|()| answer.map(u64::from_ne_bytes))
        };
        let signals = |name| {
            let text = process_tree::status_text(path("status"), name);
            text.and_then(|text| u64::from_str_radix(&text, 16).ok()).ok_or(sys::error(EINVAL))
        };

        let handled = signals("SigCgt:")? | signals("SigIgn:")?;
        let actions = (1..=64).filter(|signal| handled >> (signal - 1) & 1 == 1).map(|signal| {
            Ok((signal, ask(SYS_rt_sigaction, &[signal, 0, room, SIGNAL_SET_BYTES])?))
        });
        let [signal_stack @ .., _] = ask(SYS_sigaltstack, &[0, room])?;

        // The fields of `stat` by their numbers in `proc_pid_stat(5)`. The code chooses the name before the bracket.
        let stat = String::from_utf8_lossy(&fs::read(path("stat"))?).into_owned();
        let fields = Vec::from_iter(stat.rsplit(')').next().unwrap_or_default().split_whitespace());
        let field =
            |number: usize| fields.get(number - 3).and_then(|text| text.parse().ok()).unwrap_or(0);
        let mut layout = [26, 27, 45, 46, 47, 47, 28, 48, 49, 50, 51].map(field);
        layout[5] = registers.make_call(child, SYS_brk, &[])?;

        Ok(ProcessState {
            registers,
            floating_point: ptrace::floating_point(child)?,
            blocked_signals: signals("SigBlk:")?,
            actions: actions.collect::<io::Result<_>>()?,
            signal_stack,
            layout,
            auxiliary_vector: fs::read(path("auxv"))?,
            name: fs::read(path("comm"))?.trim_ascii_end().into(),
            rseq: ptrace::rseq_arguments(child),
        })
    }
}
