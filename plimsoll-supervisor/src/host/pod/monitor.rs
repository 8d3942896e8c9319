//! The channel's [`Monitor`], for a pod. All that it knows comes over the pod's stream, or from the API server.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use plimsoll_core::backend::{Exit, Limits, async_trait};
use plimsoll_core::internal::lock;
use plimsoll_core::{Note, NoteKind, Termination};

use super::link::Link;
use crate::channel::{Activity, Baseline, Coverage, Monitor};
use crate::wire::{CpuBudget, MonitorReport, PolledLimits};

/// The pod's first process, the supervisor, and each command's keeper.
const OWN_GENERATIONS: u32 = 3;
/// How long the host gets to act on a verdict, before the pod ends itself.
const PATIENCE_MS: u64 = 5000;

pub(super) struct PodMonitor {
    link: Arc<Link>,
    limits: Limits,
    is_emulated: bool,
    kills_seen: AtomicU64,
    cpu_restarts: AtomicU32,
}

impl PodMonitor {
    pub(super) fn new(link: Arc<Link>, limits: Limits, is_emulated: bool) -> PodMonitor {
        PodMonitor { link, limits, is_emulated, kills_seen: 0.into(), cpu_restarts: 0.into() }
    }
}

#[async_trait]
impl Monitor for PodMonitor {
    fn coverage(&self) -> Coverage {
        Coverage {
            polls_limits: true,
            counts_memory_kills: !self.is_emulated,
            memory_with_files: Some(self.limits.memory()),
            ..Coverage::default()
        }
    }

    fn baseline(&self) -> Baseline {
        let memory_kills = self.link.memory_kills.load(Relaxed);
        self.kills_seen.fetch_max(memory_kills, Relaxed);
        Baseline { memory_kills, ..Baseline::default() }
    }

    fn account(&self, baseline: Baseline, exit: &mut Exit) {
        // gVisor counts pages that were never touched, and the time that a process waited for the node's CPUs.
        exit.cpu.take_if(|_| self.is_emulated);
        let peak = self.link.peak_memory.load(Relaxed);
        exit.peak_memory = Some(peak).filter(|bytes| *bytes > 0 && !self.is_emulated);
        let loss = self.link.loss.get().filter(|_| exit.termination == Termination::SandboxLost);
        // The runtime gives that reason for any end of a container that has ever passed its limit.
        if self.link.memory_kills.load(Relaxed) > baseline.memory_kills
            || baseline.memory_kills == 0 && loss.is_some_and(|loss| loss.is_out_of_memory)
        {
            exit.termination = Termination::MemoryLimit;
        } else if let Some(loss) = loss {
            let text =
                format!("the sandbox is gone, and its output may be cut short: {}", loss.cause);
            exit.notes.push(Note::new(NoteKind::STATE_LOST, text));
        }
    }

    async fn set_activity(&self, activity: Activity) -> io::Result<()> {
        let cpu = self.limits.cpu_time().map(|limit| CpuBudget {
            micros: limit.as_micros() as u64,
            counter: None,
            restarts: self.cpu_restarts.load(Relaxed),
        });
        // On gVisor, `RLIMIT_NPROC` counts this sandbox's tasks and no others.
        let tasks = (!self.is_emulated).then(|| self.limits.tasks().into());
        let polls = cpu.is_some() || tasks.is_some();
        let limits = PolledLimits {
            newest: activity.newest_command.filter(|_| polls),
            heard: activity.reports_handled,
            pause_ms: if activity.is_parked { 1000 } else { 20 },
            patience_ms: PATIENCE_MS,
            own_generations: OWN_GENERATIONS,
            tasks,
            cpu,
            ..PolledLimits::default()
        };
        self.link.limits.send_if_modified(|last| std::mem::replace(last, limits) != *last);
        Ok(())
    }

    /// The pod ends with its monitor, and the channel with the pod. So this never fails.
    async fn wait_for_reports(&self) -> io::Result<()> {
        self.link.has_reports.notified().await;
        Ok(())
    }

    fn take_reports(&self) -> Vec<MonitorReport> {
        std::mem::take(&mut lock(&self.link.reports))
    }

    fn has_new_memory_kill(&self) -> bool {
        let kills = self.link.memory_kills.load(Relaxed);
        kills > self.kills_seen.fetch_max(kills, Relaxed)
    }

    fn runtime_was_killed(&self) -> bool {
        self.link.loss.get().is_some()
    }

    /// It holds nothing of this machine's.
    async fn footprint(&self) -> Option<u64> {
        Some(0)
    }

    async fn unpark(&self) -> bool {
        self.cpu_restarts.fetch_add(1, Relaxed);
        self.link.is_open()
    }
}
