//! The result of the set-up.

use std::fs::File;
use std::net::TcpListener;
use std::os::fd::OwnedFd;

use super::memory::MemoryCgroup;
use crate::wire::{Entry, Plan};

/// What every command of this sandbox shares.
pub(crate) struct Sandbox {
    pub(crate) plan: Plan,
    pub(crate) work: File,
    pub(super) cgroups: Vec<File>,
    pub(crate) memory: Option<MemoryCgroup>,
    pub(crate) ruleset: Option<OwnedFd>,
    pub(crate) child_events: OwnedFd,
    pub(crate) gateway: Option<TcpListener>,
}

impl Sandbox {
    /// Whether the kernel is gVisor's.
    pub(crate) fn is_emulated(&self) -> bool {
        self.plan.view.as_ref().is_some_and(|view| view.entry == Entry::Emulated)
    }

    /// The files that a command writes to, to join its cgroups.
    pub(crate) fn cgroup_files(&self) -> impl Iterator<Item = &File> {
        let in_machine = self.memory.as_ref().map(|memory| &memory.procs);
        self.cgroups.iter().chain(in_machine)
    }
}
