//! A command's deadline, and killing it for certain.

use std::sync::Weak;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::backend::{Instance, Process};
use crate::os::{timeout_at, timeout_unless_paused};
use crate::outcome::{Exit, Termination};

/// How long a backend gets to kill one command, before its whole sandbox is closed.
pub(crate) const KILL_TIMEOUT: Duration = Duration::from_secs(3);

/// Waits for the command's end, and brings it about at the deadline or on request.
///
/// Also returns how long the command ran.
pub(crate) async fn wait_or_kill(
    process: &dyn Process,
    instance: Weak<dyn Instance>,
    started: Instant,
    limit: Duration,
    mut killed: watch::Receiver<bool>,
) -> (Exit, Duration) {
    let mut ended = process.wait();
    let reason = tokio::select! {
        biased;
        exit = timeout_at(started + limit, &mut ended) => match exit {
            Some(exit) => return ended_by_itself(exit, started.elapsed(), limit),
            None => Termination::TimedOut,
        },
        _ = killed.changed() => Termination::Cancelled,
    };
    process.kill();
    let pauses = || instance.upgrade().map_or(0, |instance| instance.pauses());
    let Some(mut exit) = timeout_unless_paused(KILL_TIMEOUT, pauses, ended).await else {
        if let Some(instance) = instance.upgrade() {
            // The session's owner hears of a failure when it closes the session itself.
            let _ = instance.close().await;
        }
        return (reason.into(), started.elapsed());
    };
    // A command may end by itself just before a kill. Past the deadline, the sandbox's word on how
    // it ended is not taken.
    if reason == Termination::TimedOut || exit.termination == Termination::SandboxLost {
        exit.termination = reason;
    }
    (exit, started.elapsed())
}

/// A caller that was stopped hears of the end late. Only then does the sandbox's own clock count.
fn ended_by_itself(mut exit: Exit, waited: Duration, limit: Duration) -> (Exit, Duration) {
    let elapsed = if waited > limit { exit.elapsed.unwrap_or(waited).min(waited) } else { waited };
    let is_own =
        matches!(exit.termination, Termination::Exited { .. } | Termination::Signaled { .. });
    if is_own && elapsed > limit {
        exit.termination = Termination::TimedOut;
    }
    (exit, elapsed)
}
