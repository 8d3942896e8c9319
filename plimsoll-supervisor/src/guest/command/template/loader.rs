//! Writes the list of system calls by which a process becomes the saved one. `sys/loader.rs` carries it out.

use std::ffi::c_long;
use std::io;

use super::memory::{Mapping, PAGE, Piece, Writer};
use super::process_state::{ProcessState, SIGNAL_SET_BYTES};
use super::rezeroing;
use crate::command::message::ExecReport;
use crate::sys;
use crate::sys::abi::*;
use crate::sys::loader::{self as machine_code, EXEC_FD, FILE_FD};
use crate::wire::{self, Failure, Loader, Span, SpawnError, Step};

/// The end of the addresses that a process gets unless it asks for higher ones.
const USER_END: u64 = (1 << 47) - PAGE;
/// How far behind the loader's start the kernel's mappings wait. It also bounds the loader's size.
const MAX_LOADER_BYTES: u64 = 64 << 20;
const ROBUST_LIST_BYTES: u64 = 24;

/// Positions in `user_regs_struct`.
const FS_BASE: usize = 21;
const CS: usize = 17;
const SS: usize = 20;
/// Those of the registers with which `struct sigcontext` starts, from `r8` to `eflags`.
const SIGNAL_CONTEXT: [usize; 18] = [9, 8, 7, 6, 3, 2, 1, 0, 14, 13, 4, 5, 12, 10, 11, 19, 16, 18];

struct Builder {
    address: u64,
    /// The code, and then the data that the calls point at.
    bytes: Vec<u8>,
    calls: Vec<[u64; 8]>,
}

pub(super) fn write(
    state: &ProcessState,
    mappings: &[Mapping],
    pieces: &[Piece],
    writer: &mut Writer<'_>,
) -> io::Result<Loader> {
    // The supervisor's own memory lies at the two ends too, so this is free in both.
    let gaps =
        mappings.windows(2).map(|pair| Span { start: pair[0].span.end, end: pair[1].span.start });
    let widest = gaps.max_by_key(|gap| gap.bytes()).ok_or(sys::error(EINVAL))?;
    let address = (widest.start + widest.bytes() / 4) / PAGE * PAGE;
    let kernel_parts =
        Vec::from_iter(mappings.iter().filter(|one| one.is_the_kernels()).map(|one| one.span));
    // The imports choose the layout. Memory that is mapped over the loader would run while the exec socket is open.
    if address + MAX_LOADER_BYTES + kernel_parts.iter().map(|part| part.bytes()).sum::<u64>()
        > widest.end
    {
        return Err(sys::error(ENOMEM));
    }

    let mut list = Builder { address, bytes: machine_code::code()?.into(), calls: Vec::new() };
    list.clear_memory(&kernel_parts);
    list.map_memory(mappings, pieces);
    list.set_process_state(state);
    let frame = list.return_from_fork(state);
    let calls = list.finish_list();
    list.report_failure();
    let calls_on_failure = list.finish_list();

    let length = (list.bytes.len() as u64).next_multiple_of(PAGE);
    if length > MAX_LOADER_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    list.bytes.resize(length as usize, 0);
    let offset = writer.end;
    writer.append(&list.bytes)?;
    Ok(Loader {
        offset,
        place: Span { start: address, end: address + length },
        parking: address + MAX_LOADER_BYTES,
        kernel_parts,
        vdso: mappings.iter().find(|one| one.name == "[vdso]").map_or(0, |one| one.span.start),
        arguments: vec![calls, calls_on_failure, frame],
    })
}

impl Builder {
    /// Leaves only the loader, and the kernel's mappings where the C library remembers them.
    fn clear_memory(&mut self, kernel_parts: &[Span]) {
        let mut parked = self.address + MAX_LOADER_BYTES;
        let kept_end = parked + kernel_parts.iter().map(|part| part.bytes()).sum::<u64>();
        self.call(SYS_set_robust_list, &[0, ROBUST_LIST_BYTES]);
        self.call(SYS_munmap, &[0, self.address]);
        self.call(SYS_munmap, &[kept_end, USER_END - kept_end]);
        for part in kernel_parts {
            self.call(
                SYS_mremap,
                &[parked, part.bytes(), part.bytes(), MREMAP_MAYMOVE | MREMAP_FIXED, part.start],
            );
            parked += part.bytes();
        }
    }

    fn map_memory(&mut self, mappings: &[Mapping], pieces: &[Piece]) {
        let private = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
        let stacks = Vec::from_iter(mappings.iter().filter(|one| one.grows_down));
        let is_stack = |piece: &Piece| {
            stacks.iter().any(|one| (one.span.start..one.span.end).contains(&piece.span.start))
        };
        let continues = |one: &Piece, next: &Piece| {
            (one.span.end, one.protection, one.offset.is_some(), is_stack(one))
                == (next.span.start, next.protection, next.offset.is_some(), is_stack(next))
        };

        // Only anonymous memory can grow, so a stack is copied.
        for Mapping { span, protection, .. } in &stacks {
            self.call(
                SYS_mmap,
                &[
                    span.start,
                    span.bytes(),
                    *protection,
                    private | MAP_ANONYMOUS | MAP_GROWSDOWN,
                    !0,
                ],
            );
        }
        for run in pieces.chunk_by(continues) {
            let Piece { span: Span { start, .. }, protection, offset } = run[0];
            let bytes = run.iter().map(|piece| piece.span.bytes()).sum();
            match (offset, is_stack(&run[0])) {
                (Some(offset), true) => {
                    self.call(SYS_pread64, &[FILE_FD as u64, start, bytes, offset])
                }
                (None, true) => {}
                (Some(offset), false) => self
                    .call(SYS_mmap, &[start, bytes, protection, private, FILE_FD as u64, offset]),
                (None, false) => {
                    self.call(SYS_mmap, &[start, bytes, protection, private | MAP_ANONYMOUS, !0])
                }
            }
        }
        for Mapping { span, .. } in mappings.iter().filter(|one| one.is_wiped_on_fork) {
            self.call(SYS_madvise, &[span.start, span.bytes(), MADV_WIPEONFORK]);
        }

        let anonymous = mappings
            .iter()
            .filter(|one| one.is_anonymous && !one.grows_down && !one.is_the_kernels());
        let filter = rezeroing::filter(anonymous.filter(|one| one.is_touched).map(|one| one.span));
        let program = [filter.len() as u64, self.add_words(&filter)];
        let program = self.add_words(&program);
        self.call(SYS_seccomp, &[SECCOMP_SET_MODE_FILTER as u64, 0, program]);
    }

    fn set_process_state(&mut self, state: &ProcessState) {
        const NO_EXECUTABLE: u64 = (u32::MAX as u64) << 32;
        let vector = [
            self.add(&state.auxiliary_vector),
            state.auxiliary_vector.len() as u64 | NO_EXECUTABLE,
        ];
        let layout = [&state.layout[..], &vector].concat();
        let address = self.add_words(&layout);
        self.call(SYS_prctl, &[PR_SET_MM, PR_SET_MM_MAP, address, size_of_val(&layout[..]) as u64]);
        let name = self.add(&[&state.name[..], &[0]].concat());
        self.call(SYS_prctl, &[PR_SET_NAME as u64, name]);

        for (signal, action) in &state.actions {
            let action = self.add_words(action);
            self.call(SYS_rt_sigaction, &[*signal, action, 0, SIGNAL_SET_BYTES]);
        }
        self.call(SYS_arch_prctl, &[ARCH_SET_FS, state.registers.words()[FS_BASE]]);
        // The kernel would have told the C library the child's id.
        let fork = state.registers.call();
        let is_told =
            i64::from(fork.number) == SYS_clone && fork.arguments[0] & CLONE_CHILD_SETTID != 0;
        let id_address = if is_told { fork.arguments[3] } else { 0 };
        self.calls.push([SYS_set_tid_address as u64, id_address, 0, 0, 0, 0, 0, id_address]);
    }

    /// Returns the address of a `struct ucontext`, from which `rt_sigreturn` sets every register at once.
    fn return_from_fork(&mut self, state: &ProcessState) -> u64 {
        // As at `execve`, closing the exec socket tells the supervisor that the program has started. Only a process that
        // has no more than the code has may be dumpable.
        self.call(SYS_close, &[FILE_FD as u64]);
        self.call(SYS_close, &[EXEC_FD as u64]);
        self.call(SYS_prctl, &[PR_SET_DUMPABLE as u64, 1]);
        // From here on, the saved memory can make the kernel jump.
        if let Some(arguments) = state.rseq {
            self.call(SYS_rseq, &arguments);
        }
        self.call(SYS_rt_sigreturn, &[]);

        // The last words would announce further registers, which no function keeps across a call.
        let mut floating_point = state.floating_point;
        floating_point[58..].fill(0);
        let floating_point = self.add_words(&floating_point);
        let words = state.registers.words();
        let frame = [
            &[0, 0][..],
            &state.signal_stack,
            &SIGNAL_CONTEXT.map(|position| words[position]),
            &[words[CS] | words[SS] << 48, 0, 0, 0, 0, floating_point],
            &[0; 8],
            &[state.blocked_signals],
        ];
        self.add_words(&frame.concat())
    }

    fn report_failure(&mut self) {
        let (failure, mut report) =
            (Failure { step: Step::ResumePython, errno: EINVAL }, Vec::new());
        wire::frame(&ExecReport::NotStarted { error: SpawnError::Setup { failure } }, &mut report);
        let address = self.add(&report);
        self.call(SYS_write, &[EXEC_FD as u64, address, report.len() as u64]);
        self.call(SYS_exit_group, &[1]);
    }

    fn call(&mut self, number: c_long, arguments: &[u64]) {
        let mut entry = [0; 8];
        entry[0] = number as u64;
        entry[1..=arguments.len()].copy_from_slice(arguments);
        self.calls.push(entry);
    }

    /// Returns the address of the calls so far, and starts another list.
    fn finish_list(&mut self) -> u64 {
        let calls = std::mem::take(&mut self.calls);
        self.add_words(calls.as_flattened())
    }

    fn add_words(&mut self, words: &[u64]) -> u64 {
        self.add(&Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes())))
    }

    /// Returns the address that they will have, which is aligned for any use.
    fn add(&mut self, bytes: &[u8]) -> u64 {
        let start = self.bytes.len().next_multiple_of(64);
        self.bytes.resize(start, 0);
        self.bytes.extend(bytes);
        self.address + start as u64
    }
}
