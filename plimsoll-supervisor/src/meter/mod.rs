//! Usage figures and verdicts, and the polling of limits that the kernel does not enforce.
//!
//! All of it is read on the host, so the code cannot forge or stall it.

mod tree;

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use plimsoll_core::backend::{Exit, Limits};
use plimsoll_core::internal::lock;
use plimsoll_core::{Control, Error, ErrorKind, Result, Termination};

use crate::cgroup::Counters;
use crate::{descriptors, walk};
use tree::Tree;

/// Watches one sandbox. Its methods block on `/proc`, the cgroup or the disk.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    pub(crate) limits: Limits,
    pub(crate) counters: Option<Counters>,
    /// The process that the host started.
    pub(crate) root: u32,
    /// How many generations, from `root` down, are Plimsoll's own and not the code's.
    pub(crate) own_generations: usize,
    /// The memory that a runtime gets for itself, beyond the limit.
    pub(crate) overhead: u64,
    /// A guest's memory is bounded by its size, and counted by its own kernel.
    pub(crate) is_machine: bool,
    cpu_at_start: Mutex<Duration>,
    pub(crate) polls_tasks: bool,
    /// The scratch space, if nothing bounds it.
    pub(crate) scratch: Option<PathBuf>,
    /// Before the first command, nothing has been killed or denied.
    has_marked: AtomicBool,
    peak: AtomicU64,
    memory_kills: AtomicU64,
    /// What was stored when a command last ended. A command that only deletes must be able to run.
    stored: AtomicU64,
    walks: AtomicU64,
    blind_since: Mutex<Option<Instant>>,
}

/// The counters as a command starts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mark {
    memory_kills: u64,
    denied_forks: u64,
    /// Only while no other command has run beside this one.
    pub(crate) cpu: Option<Duration>,
}

impl Meter {
    pub(crate) fn new(limits: Limits) -> Meter {
        Meter { limits, polls_tasks: true, ..Meter::default() }
    }

    pub(crate) fn processes(&self) -> Vec<u32> {
        Tree::read(self.root, 0, u64::MAX).ids
    }

    /// The resident bytes of all its processes, Plimsoll's own included, that no file backs.
    pub(crate) fn footprint(&self) -> Option<u64> {
        Some(Tree::read(self.root, 0, u64::MAX).memory(0)).filter(|bytes| *bytes > 0)
    }

    pub(crate) fn polls_memory(&self) -> bool {
        self.counters.is_none() && !self.is_machine
    }

    /// Call it when the sandbox is ready. It fails if polling would see nothing.
    pub(crate) fn start(&self) -> Result<()> {
        let counted =
            self.limits.cpu_time().map(|_| self.counters.as_ref().and_then(Counters::cpu));
        let mut cpu = counted.flatten();
        if self.polls_memory() || self.polls_tasks || counted == Some(None) {
            let tree = Tree::read(self.root, self.own_generations, u64::MAX);
            if tree.ids.is_empty() {
                descriptors::enough_to_launch()?;
                let why = "this host's /proc hides the sandbox's processes (hidepid), so its limits \
                           cannot be polled: name a delegated cgroup in PLIMSOLL_CGROUP";
                return Err(Error::new(ErrorKind::Unavailable, why));
            }
            cpu = cpu.or(Some(tree.cpu));
        }
        // What a runtime took to start is not the code's.
        *lock(&self.cpu_at_start) = cpu.unwrap_or_default();
        Ok(())
    }

    /// Whether a limit depends on how soon it is polled.
    pub(crate) fn is_urgent(&self) -> bool {
        self.polls_memory() || self.polls_tasks || self.limits.cpu_time().is_some()
    }

    pub(crate) fn mark(&self) -> Mark {
        let Some(counters) = &self.counters else { return Mark::default() };
        if !self.has_marked.swap(true, Relaxed) {
            return Mark { cpu: counters.cpu(), ..Mark::default() };
        }
        let memory_kills = counters.memory_kills().unwrap_or(0);
        self.memory_kills.fetch_max(memory_kills, Relaxed);
        Mark {
            memory_kills,
            denied_forks: counters.denied_forks().unwrap_or(0),
            cpu: counters.cpu(),
        }
    }

    /// Adds what the host has counted since `mark` to what the supervisor reported.
    pub(crate) fn settle(&self, mark: Mark, exit: &mut Exit) {
        let polled = Some(self.peak.load(Relaxed)).filter(|bytes| *bytes > 0);
        // gVisor's own figure includes pages that were mapped and never touched.
        exit.peak_memory = if self.overhead > 0 {
            polled.or(exit.peak_memory)
        } else {
            polled.max(exit.peak_memory)
        };
        // A runtime's kernel counts the time that a process waited for the host's CPUs as used.
        exit.cpu.take_if(|_| self.overhead > 0);
        let Some(counters) = &self.counters else { return };
        exit.peak_memory = counters.peak_memory().filter(|_| !self.is_machine).or(exit.peak_memory);
        let counted = mark.cpu.and_then(|before| counters.cpu()?.checked_sub(before));
        exit.cpu = exit.cpu.max(counted);
        if counters.memory_kills() > Some(mark.memory_kills) {
            exit.termination = Termination::MemoryLimit;
        }
        if counters.denied_forks() > Some(mark.denied_forks) {
            exit.limits_reached.insert(Control::TASKS);
        }
    }

    /// Polls memory, tasks and CPU time.
    pub(crate) fn check_processes(&self) -> Option<Termination> {
        let counters = self.counters.as_ref();
        // Under v1 the kernel kills one process and not all.
        let kills = counters.and_then(Counters::memory_kills).unwrap_or(0);
        if kills > self.memory_kills.fetch_max(kills, Relaxed) {
            return Some(Termination::MemoryLimit);
        }
        let budget = self.limits.cpu_time().map(|limit| limit + *lock(&self.cpu_at_start));
        let mut cpu = budget.and_then(|_| counters?.cpu());
        if self.polls_memory() || self.polls_tasks || budget.is_some() && cpu.is_none() {
            if self.is_blind() {
                return Some(Termination::SandboxLost);
            }
            let most_tasks = if self.polls_tasks { self.limits.tasks().into() } else { u64::MAX };
            let tree = Tree::read(self.root, self.own_generations, most_tasks);
            if tree.tasks > most_tasks {
                return Some(Termination::TaskLimit);
            }
            if self.polls_memory() {
                let limit = self.limits.memory() + self.overhead;
                let memory = tree.memory(self.peak.load(Relaxed).min(limit));
                self.peak.fetch_max(memory, Relaxed);
                if memory > limit {
                    return Some(Termination::MemoryLimit);
                }
            }
            cpu = cpu.or(Some(tree.cpu));
        }
        (budget.is_some() && cpu > budget).then_some(Termination::CpuLimit)
    }

    /// Polls the scratch space.
    pub(crate) fn check_disk(&self) -> Option<Termination> {
        let scratch = self.scratch.as_ref()?;
        if self.is_blind() {
            return Some(Termination::SandboxLost);
        }
        let unlinked = Tree::read(self.root, self.own_generations, u64::MAX).unlinked_in(scratch);
        // A program can notice that its locked folder was opened, so that is done only now and then.
        let stored = walk::measure(scratch, self.walks.fetch_add(1, Relaxed) % 32 == 31);
        self.judge_disk(stored + unlinked, self.stored.load(Relaxed))
    }

    /// Checks the scratch space after a command, which may have been too quick for any poll.
    pub(crate) fn check_disk_at_rest(&self) -> Option<Termination> {
        let scratch = self.scratch.as_ref()?;
        while !descriptors::enough_to_poll() {
            if self.is_blind() {
                return Some(Termination::SandboxLost);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let stored = walk::measure(scratch, true);
        self.judge_disk(stored, self.stored.swap(stored, Relaxed))
    }

    /// Whether polls have lacked the descriptors to see anything for too long to go on.
    fn is_blind(&self) -> bool {
        let mut since = lock(&self.blind_since);
        *since = (!descriptors::enough_to_poll()).then(|| since.unwrap_or_else(Instant::now));
        since.is_some_and(|since| since.elapsed() > Duration::from_secs(2))
    }

    fn judge_disk(&self, stored: u64, before: u64) -> Option<Termination> {
        (stored > self.limits.disk().max(before)).then_some(Termination::DiskLimit)
    }
}
