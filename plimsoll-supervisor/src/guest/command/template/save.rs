//! Waits for the fork that is to be saved, and writes its child to the host's file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::loader;
use super::memory::{self, Mapping, Writer};
use super::process_state::ProcessState;
use crate::process_tree;
use crate::sys;
use crate::sys::abi::{
    _NSIG, CLONE_VM, PR_SET_MM, PR_SET_MM_MAP_SIZE, SIGKILL, SYS_clone, SYS_fork, SYS_prctl,
};
use crate::sys::process::{self, Pid};
use crate::sys::ptrace::{Event, Registers};
use crate::wire::{self, Failure, SaveReport, Step};

/// `drivers/template.py` sends itself this signal just before the fork. Its imports may have made others.
const ANNOUNCEMENT: i32 = _NSIG;

/// Part of a keeper that traces its command.
pub(crate) struct Saver<'a> {
    /// It is written once.
    file: Option<&'a File>,
    max_bytes: u64,
    command: Pid,
    is_announced: bool,
}

impl<'a> Saver<'a> {
    pub(crate) fn new(file: &'a File, max_bytes: u64, command: Pid) -> Saver<'a> {
        Saver { file: Some(file), max_bytes, command, is_announced: false }
    }

    /// Call it before the thread is resumed. A child that has been saved is killed.
    pub(crate) fn see(&mut self, thread: Pid, event: &Event) {
        self.is_announced |= thread == self.command && matches!(event, Event::Signal(ANNOUNCEMENT));
        if self.is_announced
            && matches!(event, Event::Other)
            && let Some(registers) = self.of_new_child(thread)
            && let Some(file) = self.file.take()
        {
            let report =
                save(thread, registers, file, self.max_bytes).unwrap_or_else(|report| report);
            let mut head = Vec::new();
            wire::frame(&report, &mut head);
            // Without its report, the host takes the file for nothing.
            let _ = file.write_all_at(&head, 0);
            let _ = process::kill(thread, SIGKILL);
        }
    }

    fn of_new_child(&self, thread: Pid) -> Option<Registers> {
        let registers = Registers::read(thread).ok()?;
        let call = registers.call();
        let is_fork = match i64::from(call.number) {
            number if number == SYS_clone => call.arguments[0] & CLONE_VM as u64 == 0,
            number => number == SYS_fork,
        };
        let is_child = process_tree::status_field(thread, "PPid:") == Some(self.command);
        (is_fork && is_child && call.result == Some(0)).then_some(registers)
    }
}

fn save(
    child: Pid,
    registers: Registers,
    file: &File,
    max_bytes: u64,
) -> Result<SaveReport, SaveReport> {
    let failed = |step| {
        move |cause: io::Error| SaveReport::Failed {
            failure: Failure { step, errno: sys::errno(&cause) },
        }
    };
    let mappings = Mapping::list(child).map_err(failed(Step::SavePython))?;
    if let Some(shared) = mappings.iter().find(|mapping| mapping.is_shared) {
        return Err(SaveReport::SharesMemory { name: shared.name.clone().into() });
    }
    let room = ProcessState::spare_stack(&registers);
    registers
        .make_call(child, SYS_prctl, &[PR_SET_MM, PR_SET_MM_MAP_SIZE, room])
        .map_err(failed(Step::SetMemoryLayout))?;

    let write = || {
        let state = ProcessState::read(child, registers)?;
        let mut writer = Writer::new(file, max_bytes);
        let pieces = memory::write(child, &mappings, room, &mut writer)?;
        loader::write(&state, &mappings, &pieces, &mut writer)
    };
    match write() {
        Ok(loader) => {
            // It only makes the copies quicker: the kernel then maps and unmaps many pages at a time.
            let _ = sys::memory::use_huge_pages(file);
            Ok(SaveReport::Saved { loader })
        }
        Err(cause) if cause.kind() == io::ErrorKind::FileTooLarge => Err(SaveReport::TooLarge),
        Err(cause) => Err(failed(Step::SavePython)(cause)),
    }
}
