//! Usage figures and verdicts, and the terms on which the monitor polls what the kernel does not enforce.
//!
//! All of it is read outside the wall, so the code cannot forge or stall it.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use plimsoll_core::backend::{Exit, Limits};
use plimsoll_core::internal::lock;
use plimsoll_core::{Control, Error, ErrorKind, Result, Termination};

use crate::channel::Baseline;
use crate::host::cgroup::Counters;
use crate::host::descriptors;
use crate::inspect::tree::Tree;
use crate::inspect::walk;
use crate::wire::{CpuBudget, PolledLimits, ScratchBudget};

/// How long a check waits for the file descriptors that it needs.
const DESCRIPTOR_TIMEOUT: Duration = Duration::from_secs(2);
/// Killing a runtime's processes ends the whole session, so the host gets this long to kill the commands.
const RUNTIME_GRACE_MS: u64 = 250;

/// Watches one sandbox. Its methods block on `/proc`, the cgroup or the disk.
#[derive(Debug, Default)]
pub(crate) struct LimitMonitor {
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
    /// Where the code sees it.
    pub(crate) scratch_seen_as: Vec<PathBuf>,
    pub(crate) files_are_on_disk: bool,
    /// Whether the keepers are outside the wall, as the monitor is, so that their word can be taken.
    pub(crate) trusts_keepers: bool,
    /// Before the first command, nothing has been killed or denied.
    has_run: AtomicBool,
    peak: AtomicU64,
    memory_kills: AtomicU64,
    /// What was stored when a command last ended. A command that only deletes must be able to run.
    stored: AtomicU64,
}

impl LimitMonitor {
    pub(crate) fn new(limits: Limits) -> LimitMonitor {
        LimitMonitor { limits, polls_tasks: true, ..LimitMonitor::default() }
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

    /// Whether any limit is polled.
    pub(crate) fn needs_monitor(&self) -> bool {
        self.polls_memory()
            || self.polls_tasks
            || self.limits.cpu_time().is_some()
            || self.scratch.is_some()
    }

    /// Behind gVisor, the host sees two tasks for each process and for each keeper, and the runtime's own threads.
    fn max_host_tasks(&self) -> u64 {
        let tasks = u64::from(self.limits.tasks());
        let cpus = std::thread::available_parallelism;
        if self.overhead == 0 {
            tasks
        } else {
            4 * (tasks + cpus().map_or(1, usize::from) as u64) + 64
        }
    }

    /// What the monitor is to poll. The caller fills in the commands, and how often.
    pub(crate) fn polled_limits(&self) -> PolledLimits {
        let cpu = self.limits.cpu_time().map(|limit| CpuBudget {
            micros: (limit + *lock(&self.cpu_at_start)).as_micros() as u64,
            counter: self.counters.as_ref().and_then(Counters::cpu_counter),
            restarts: 0,
        });
        let bytes = self.limits.disk().max(self.stored.load(Relaxed));
        PolledLimits {
            patience_ms: if self.overhead > 0 { RUNTIME_GRACE_MS } else { 0 },
            own_generations: self.own_generations as u32,
            memory: self.polls_memory().then(|| self.limits.memory() + self.overhead),
            tasks: self.polls_tasks.then(|| self.max_host_tasks()),
            cpu,
            scratch: self.scratch.clone().map(|path| ScratchBudget {
                path,
                seen_as: self.scratch_seen_as.clone(),
                bytes,
            }),
            ..PolledLimits::default()
        }
    }

    pub(crate) fn note_peak(&self, bytes: u64) {
        self.peak.fetch_max(bytes, Relaxed);
    }

    /// Whether the sandbox's own files count against its memory limit, if they are held in memory.
    pub(crate) fn counts_files(&self) -> bool {
        self.counters.is_some() || self.overhead > 0
    }

    pub(crate) fn baseline(&self) -> Baseline {
        let Some(counters) = &self.counters else { return Baseline::default() };
        if !self.has_run.swap(true, Relaxed) {
            return Baseline { cpu: counters.cpu(), ..Baseline::default() };
        }
        let memory_kills = counters.memory_kills().unwrap_or(0);
        self.memory_kills.fetch_max(memory_kills, Relaxed);
        Baseline {
            memory_kills,
            denied_forks: counters.denied_forks().unwrap_or(0),
            cpu: counters.cpu(),
            conflict: None,
        }
    }

    /// Adds what the host has counted since `baseline` to what the supervisor reported.
    pub(crate) fn account(&self, baseline: &Baseline, exit: &mut Exit) {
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
        let counted = baseline.cpu.and_then(|before| counters.cpu()?.checked_sub(before));
        exit.cpu = exit.cpu.max(counted);
        if counters.memory_kills() > Some(baseline.memory_kills) {
            exit.termination = Termination::MemoryLimit;
        }
        if counters.denied_forks() > Some(baseline.denied_forks) {
            exit.limits_reached.insert(Control::TASKS);
        }
    }

    /// Whether the kernel has killed a process for the memory limit since this was last asked.
    pub(crate) fn has_new_memory_kill(&self) -> bool {
        let kills = self.counters.as_ref().and_then(Counters::memory_kills).unwrap_or(0);
        kills > self.memory_kills.fetch_max(kills, Relaxed)
    }

    /// Whether the host's kernel has killed a part of a runtime, which then cannot be relied on.
    pub(crate) fn runtime_was_killed(&self) -> bool {
        self.overhead > 0 && self.counters.as_ref().and_then(Counters::memory_kills) > Some(0)
    }

    /// Whether a runtime is back within its polled memory limit. It frees memory some time after a kill.
    pub(crate) fn is_within_memory(&self) -> bool {
        let limit = self.limits.memory() + self.overhead;
        !self.polls_memory()
            || Tree::read(self.root, self.own_generations, u64::MAX).memory(limit) <= limit
    }

    /// For a command that wrote nothing. Past the limit, what it has removed still counts.
    pub(crate) fn may_skip_disk_check(&self) -> bool {
        self.trusts_keepers && self.stored.load(Relaxed) <= self.limits.disk()
    }

    /// Checks the scratch space after a command, which may have been too quick for any poll.
    pub(crate) fn check_disk_at_rest(&self) -> Option<Termination> {
        let scratch = self.scratch.as_ref()?;
        let began = Instant::now();
        while !descriptors::enough_to_poll() {
            if began.elapsed() > DESCRIPTOR_TIMEOUT {
                return Some(Termination::SandboxLost);
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let stored = walk::measure(scratch, true, &mut || ());
        let before = self.stored.swap(stored, Relaxed);
        (stored > self.limits.disk().max(before)).then_some(Termination::DiskLimit)
    }
}
