//! The deadline, and the kill that must come about.

use std::sync::Weak;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::Termination;
use crate::sandbox::{Exit, Instance, Process};

/// How long a backend gets to kill one command, before its whole sandbox is closed.
pub(crate) const GRACE: Duration = Duration::from_secs(3);

/// Waits for the command's end, and brings it about at the deadline or on request.
pub(crate) async fn guard(
    process: &dyn Process,
    instance: Weak<dyn Instance>,
    deadline: Instant,
    mut killed: watch::Receiver<bool>,
) -> Exit {
    let mut ended = process.wait();
    let reason = tokio::select! {
        biased;
        exit = &mut ended => return exit,
        _ = killed.changed() => Termination::Cancelled,
        () = tokio::time::sleep_until(deadline) => Termination::TimedOut,
    };
    process.kill();
    let Ok(mut exit) = timeout(GRACE, ended).await else {
        if let Some(instance) = instance.upgrade() {
            // The session's owner hears of a failure when it closes the session itself.
            let _ = instance.close().await;
        }
        return reason.into();
    };
    // A command may end by itself just before a kill. Past the deadline, the sandbox's word on how
    // it ended is not taken.
    if reason == Termination::TimedOut || exit.termination == Termination::SandboxLost {
        exit.termination = reason;
    }
    exit
}
