//! The channel's [`Monitor`], for a sandbox on this machine.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use plimsoll_core::Termination;
use plimsoll_core::backend::{Exit, async_trait};
use plimsoll_core::internal::{lock, run_blocking};

use super::limits::LimitMonitor;
use super::link::MonitorLink;
use crate::channel::{Activity, Baseline, Coverage, Monitor};
use crate::host::state::writers::Writers;
use crate::wire::{MonitorReport, PolledLimits};

/// How long a runtime gets to free memory after a kill.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct LocalMonitor {
    usage: Arc<LimitMonitor>,
    /// Only if a limit is polled.
    link: Option<MonitorLink>,
    last_sent: Mutex<PolledLimits>,
    writers: Writers,
}

impl LocalMonitor {
    pub(crate) fn new(
        usage: LimitMonitor,
        link: Option<MonitorLink>,
        writers: Writers,
    ) -> LocalMonitor {
        LocalMonitor { usage: Arc::new(usage), link, last_sent: Mutex::default(), writers }
    }
}

#[async_trait]
impl Monitor for LocalMonitor {
    fn coverage(&self) -> Coverage {
        Coverage {
            polls_limits: self.link.is_some(),
            polls_disk: self.usage.scratch.is_some(),
            counts_memory_kills: self.usage.counters.is_some(),
            memory_with_files: self.usage.counts_files().then(|| self.usage.limits.memory()),
            files_are_on_disk: self.usage.files_are_on_disk,
        }
    }

    fn baseline(&self) -> Baseline {
        Baseline { conflict: self.writers.conflict(), ..self.usage.baseline() }
    }

    fn account(&self, baseline: Baseline, exit: &mut Exit) {
        self.usage.account(&baseline, exit);
        exit.notes.extend(baseline.conflict.or_else(|| self.writers.conflict()));
    }

    async fn set_activity(&self, activity: Activity) -> io::Result<()> {
        let Some(link) = &self.link else { return Ok(()) };
        let limits = PolledLimits {
            newest: activity.newest_command,
            heard: activity.reports_handled,
            pause_ms: if activity.is_parked { 1000 } else { 10 },
            ..self.usage.polled_limits()
        };
        if limits == *lock(&self.last_sent) {
            return Ok(());
        }
        let sent = link.send(&limits).await;
        *lock(&self.last_sent) = limits;
        sent
    }

    async fn wait_for_reports(&self) -> io::Result<()> {
        self.link.as_ref().ok_or(io::ErrorKind::NotConnected)?.wait().await
    }

    fn take_reports(&self) -> Vec<MonitorReport> {
        let Some(link) = &self.link else { return Vec::new() };
        let reports = link.take_reports();
        for report in &reports {
            self.usage.note_peak(report.peak_memory);
        }
        reports
    }

    async fn check_disk(&self, wrote_nothing: bool) -> Option<Termination> {
        if wrote_nothing && self.usage.may_skip_disk_check() {
            return None;
        }
        let usage = self.usage.clone();
        run_blocking(move || Ok(usage.check_disk_at_rest())).await.ok()?
    }

    fn has_new_memory_kill(&self) -> bool {
        self.usage.has_new_memory_kill()
    }

    fn runtime_was_killed(&self) -> bool {
        self.usage.runtime_was_killed()
    }

    async fn wait_for_memory(&self) -> bool {
        let usage = self.usage.clone();
        let wait = move || {
            let began = Instant::now();
            while !usage.is_within_memory() {
                if began.elapsed() > RELEASE_TIMEOUT {
                    return Ok(false);
                }
                std::thread::sleep(Duration::from_millis(10));
            }
            Ok(true)
        };
        run_blocking(wait).await.unwrap_or(false)
    }

    fn park(&self) {
        self.writers.withdraw();
    }

    async fn footprint(&self) -> Option<u64> {
        let usage = self.usage.clone();
        run_blocking(move || Ok(usage.footprint())).await.ok()?
    }

    async fn unpark(&self) -> bool {
        // CPU time that was used in the pool is not the caller's, so the budget starts again.
        if self.usage.limits.cpu_time().is_some() {
            let usage = self.usage.clone();
            if run_blocking(move || usage.start()).await.is_err() {
                return false;
            }
        }
        self.writers.announce().is_ok()
    }

    fn retire(&self) {
        self.writers.withdraw();
    }
}
