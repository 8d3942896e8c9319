//! The result of the set-up.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use super::memory::MemoryCgroup;
use crate::capabilities;
use crate::connection::Connection;
use crate::loopback::Gateway;
use crate::sys::confine;
use crate::wire::{Entry, Plan, PythonFile};

/// What every command of this sandbox shares.
pub(crate) struct Sandbox {
    pub(crate) plan: Plan,
    pub(crate) work: File,
    pub(super) cgroups: Vec<File>,
    pub(crate) memory: Option<MemoryCgroup>,
    pub(crate) ruleset: Option<OwnedFd>,
    pub(crate) child_events: OwnedFd,
    pub(crate) gateway: Option<Gateway>,
    pub(crate) layers: Layers,
    /// Where commands can name their user: a `/proc` in which they can write their id maps.
    pub(crate) proc: Option<File>,
    /// For a launcher: where the host sends further programs.
    pub(crate) orders: Option<Connection>,
    pub(super) python_file: Option<File>,
}

/// The upper layers of the sandbox's overlays, which no path of the view leads to.
#[derive(Default)]
pub(crate) struct Layers {
    pub(crate) root: Option<File>,
    pub(crate) grants: Option<File>,
}

impl Sandbox {
    /// Whether the kernel is gVisor's.
    pub(crate) fn is_emulated(&self) -> bool {
        let entry = self.plan.view.as_ref().map(|view| view.entry);
        matches!(entry, Some(Entry::Emulated | Entry::EmulatedPod))
    }

    /// Runs `work` with the capabilities that a VM's init has put aside.
    pub(crate) fn with_machine_capabilities<T>(
        &self,
        work: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        if self.plan.machine.is_none() || self.plan.wall.has_real_users() {
            return work();
        }
        confine::set_capabilities(capabilities::MACHINE, capabilities::MACHINE)?;
        let outcome = work();
        confine::set_capabilities(0, capabilities::MACHINE).and(outcome)
    }

    /// Where a template's Python is to be saved, and how large it may be.
    pub(crate) fn python_to_save(&self) -> Option<(&File, u64)> {
        let PythonFile::Write { max_bytes } = self.plan.python_file? else { return None };
        Some((self.python_file.as_ref()?, max_bytes))
    }

    pub(crate) fn saved_python(&self) -> Option<&File> {
        self.python_file.as_ref().filter(|_| self.plan.python_file == Some(PythonFile::Read))
    }

    /// The files that a command writes to, to join its cgroups.
    pub(crate) fn cgroup_files(&self) -> impl Iterator<Item = &File> {
        let in_machine = self.memory.as_ref().map(|memory| &memory.procs);
        self.cgroups.iter().chain(in_machine)
    }
}
