//! Has a traced thread make its call again with other arguments.
//!
//! The broker hears of a call while the thread sleeps, when its registers cannot be changed. So it tells the kernel to
//! restart the call, and stops the thread on the way in and on the way out. No other call stops it.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::address;
use crate::command::broker::caller::{Request, Thread};
use crate::sys;
use crate::sys::abi::{
    ENOMEM, MAP_ANONYMOUS, MAP_PRIVATE, PROT_READ, PROT_WRITE, SYS_mmap, seccomp_data,
};
use crate::sys::notify::Answer;
use crate::sys::process::Pid;
use crate::sys::ptrace::{self, Event, Registers};

/// The kernel's own error numbers, which no program sees. The first becomes `EINTR` for a signal handler without
/// `SA_RESTART`. See `include/linux/errno.h`.
pub(super) const ERESTARTSYS: i32 = 512;
pub(super) const ERESTARTNOINTR: i32 = 513;

/// A function may keep data this far below the stack pointer.
const RED_ZONE_BYTES: u64 = 128;
/// Go's stacks lie side by side, and only some hundred bytes are sure to be free on each.
const MAX_STACK_BYTES: usize = 256;
/// Of the keeper's memory, which no limit counts. A stopped thread keeps its detour for good.
const MAX_PENDING_BYTES: usize = 32 << 20;
const WORD_BYTES: usize = size_of::<u64>();

/// The data that other arguments point at, to be placed in the thread's memory.
#[derive(Default)]
pub(super) struct Detour {
    bytes: Vec<u8>,
    /// Where `bytes` holds an offset into itself, which must become an address.
    pointers: Vec<usize>,
    /// The position of each argument that is replaced, with an offset.
    arguments: Vec<(usize, usize)>,
    /// The call returns a socket's address, which must be translated.
    returns_address: bool,
}

#[derive(Default)]
pub(super) struct Detours {
    pending: BTreeMap<Pid, Pending>,
    /// The memory that each thread has been made to map, and its size.
    buffers: BTreeMap<Pid, (u64, usize)>,
}

struct Pending {
    call: seccomp_data,
    detour: Detour,
    stage: Stage,
}

enum Stage {
    Restarting,
    /// The thread is making an `mmap` of this size instead.
    Mapping {
        entry: Box<Registers>,
        size: usize,
    },
    /// It is making the call. `None` if no room was found, so the arguments are its own.
    Inside {
        data: Option<u64>,
    },
}

impl Detour {
    /// For `accept`, `getsockname` and `getpeername`, whose caller may have too little room for the true name.
    pub(super) fn for_address() -> Detour {
        let mut bytes = (address::MAX_BYTES as u64).to_ne_bytes().to_vec();
        bytes.resize(WORD_BYTES + address::MAX_BYTES, 0);
        Detour {
            bytes,
            pointers: Vec::new(),
            arguments: vec![(1, WORD_BYTES), (2, 0)],
            returns_address: true,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.arguments.is_empty()
    }

    pub(super) fn replace_path(&mut self, position: usize, path: &Path) {
        let offset = self.add_string(path);
        self.arguments.push((position, offset));
    }

    /// Makes an argument a list of `words`, followed by the thread's own strings at the addresses `rest`.
    pub(super) fn replace_list(
        &mut self,
        position: usize,
        words: &[impl AsRef<Path>],
        rest: &[u64],
    ) {
        let offsets = Vec::from_iter(words.iter().map(|word| self.add_string(word.as_ref())));
        self.bytes.resize(self.bytes.len().next_multiple_of(WORD_BYTES), 0);
        self.arguments.push((position, self.bytes.len()));
        for offset in offsets {
            self.pointers.push(self.bytes.len());
            self.bytes.extend((offset as u64).to_ne_bytes());
        }
        self.bytes.extend(rest.iter().chain([&0]).flat_map(|address| address.to_ne_bytes()));
    }

    fn add_string(&mut self, text: &Path) -> usize {
        let offset = self.bytes.len();
        self.bytes.extend(text.as_os_str().as_bytes().iter().chain([&0]));
        offset
    }

    fn place(&self, thread: Thread, address: u64) -> io::Result<u64> {
        let mut bytes = self.bytes.clone();
        for at in &self.pointers {
            let word = &mut bytes.as_chunks_mut().0[at / WORD_BYTES];
            *word = (u64::from_ne_bytes(*word) + address).to_ne_bytes();
        }
        thread.write(address, &bytes).map(|()| address)
    }
}

impl Detours {
    /// Whether the call that the thread is making has been through a detour already.
    pub(super) fn is_inside(&self, thread: Thread) -> bool {
        self.pending
            .get(&thread.id)
            .is_some_and(|pending| matches!(pending.stage, Stage::Inside { .. }))
    }

    pub(super) fn start(&mut self, request: &Request<'_>, detour: Detour) -> io::Result<Answer> {
        if self.is_inside(request.thread) {
            return Ok(Answer::Continue);
        }
        let pending = self.pending.values().map(|pending| pending.detour.bytes.len());
        if pending.sum::<usize>() + detour.bytes.len() > MAX_PENDING_BYTES {
            return Err(sys::error(ENOMEM));
        }
        ptrace::interrupt(request.thread.id)?;
        self.pending.insert(
            request.thread.id,
            Pending { call: request.call, detour, stage: Stage::Restarting },
        );
        Err(sys::error(ERESTARTNOINTR))
    }

    /// Returns whether the thread must stop at its next system call.
    pub(super) fn advance(&mut self, thread: Thread, event: &Event) -> bool {
        match event {
            Event::Ended(_) => self.forget(thread.id),
            Event::Executed => ptrace::former_id(thread.id)
                .into_iter()
                .chain([thread.id])
                .for_each(|id| self.forget(id)),
            Event::SystemCall => {
                // It fails only if the thread has been killed.
                if let Some(Ok(Some(next))) =
                    self.pending.remove(&thread.id).map(|pending| self.step(thread, pending))
                {
                    self.pending.insert(thread.id, next);
                }
            }
            _ => {}
        }
        self.pending.contains_key(&thread.id)
    }

    /// A thread that executes a program takes the id of its process's first one, without that one's options.
    pub(super) fn before_exec(&mut self, request: &Request<'_>) {
        if !self.buffers.is_empty()
            && let Some(first) = request.process().ok().filter(|first| *first != request.thread.id)
        {
            self.buffers.remove(&first);
        }
    }

    fn forget(&mut self, thread: Pid) {
        self.pending.remove(&thread);
        self.buffers.remove(&thread);
    }

    fn step(&mut self, thread: Thread, pending: Pending) -> io::Result<Option<Pending>> {
        let (registers, Pending { call, detour, stage }) = (Registers::read(thread.id)?, pending);
        let made = registers.call();
        let stage = match stage {
            Stage::Restarting if made.result.is_some() => Stage::Restarting,
            // A signal handler has come between. The broker will hear of the call again.
            Stage::Restarting if (made.number, made.arguments) != (call.nr, call.args) => {
                return Ok(None);
            }
            Stage::Restarting => self.enter(thread, registers, &detour)?,
            Stage::Mapping { entry, size } => {
                // An address of 0 stands for a failure.
                self.buffers.insert(thread.id, (registers.result().max(0) as u64, size));
                entry.rewound().write(thread.id)?;
                Stage::Restarting
            }
            Stage::Inside { data } => {
                let result = registers.result();
                if let Some(data) = data.filter(|_| detour.returns_address && result >= 0) {
                    // The caller's own pointers may be bad.
                    let _ = address::pass_on(thread, data + WORD_BYTES as u64, data, &call.args);
                }
                return registers
                    .with_arguments(call.args)
                    .with_result(result)
                    .write(thread.id)
                    .map(|()| None);
            }
        };
        Ok(Some(Pending { call, detour, stage }))
    }

    fn enter(
        &mut self,
        thread: Thread,
        registers: Registers,
        detour: &Detour,
    ) -> io::Result<Stage> {
        // From now on there is something to forget when it executes a program.
        ptrace::Options { dies_with_tracer: true, stops_at_exec: true }.set(thread.id)?;
        let size = detour.bytes.len();
        let below = registers.stack_pointer().wrapping_sub(RED_ZONE_BYTES + size as u64)
            & !(WORD_BYTES as u64 - 1);
        let on_stack =
            (size <= MAX_STACK_BYTES).then(|| detour.place(thread, below).ok()).flatten();
        let data = match (on_stack, self.buffers.get(&thread.id)) {
            (Some(data), _) => Some(data),
            (None, Some((address, room))) if *room >= size => detour.place(thread, *address).ok(),
            (None, _) => {
                let size = size.next_power_of_two().max(1 << 14);
                let arguments = [
                    0,
                    size as u64,
                    PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS,
                    u64::MAX,
                    0,
                ];
                registers.replace_call(thread.id, SYS_mmap, arguments)?;
                return Ok(Stage::Mapping { entry: registers.into(), size });
            }
        };
        if let Some(data) = data {
            let mut arguments = registers.call().arguments;
            for (position, offset) in &detour.arguments {
                arguments[*position] = data + *offset as u64;
            }
            registers.with_arguments(arguments).write(thread.id)?;
        }
        Ok(Stage::Inside { data })
    }
}
