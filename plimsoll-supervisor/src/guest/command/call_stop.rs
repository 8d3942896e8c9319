//! Stops one call of a lasting shell, and spares the shell and the processes of earlier calls.
//!
//! The shell is frozen meanwhile, so it cannot take the end of one command as its cue to start the next.

use std::fs;
use std::time::{Duration, Instant};

use crate::process_tree;
use crate::sys::abi::{SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGVTALRM};
use crate::sys::process::{self, Pid};

/// How long the call's processes get to clean up.
const GRACE: Duration = Duration::from_millis(700);
/// They are not the keeper's children, so it does not hear of their end.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Dropping it lets the shell go on.
pub(super) struct CallStop {
    shell: Pid,
    old_children: Vec<Pid>,
    /// One whose parent ends is no longer found under the shell.
    interrupted: Vec<Pid>,
    deadline: Instant,
}

impl CallStop {
    pub(super) fn begin(
        shell: Pid,
        old_children: Vec<Pid>,
        signal_all: impl Fn(Vec<Pid>, i32),
    ) -> CallStop {
        let _ = process::kill(shell, SIGSTOP);
        let mut stop = CallStop {
            shell,
            old_children,
            interrupted: Vec::new(),
            deadline: Instant::now() + GRACE,
        };
        stop.interrupted = stop.running();
        signal_all(stop.interrupted.clone(), SIGINT);
        stop
    }

    pub(super) fn next_poll(&self) -> Instant {
        Instant::now() + POLL_INTERVAL
    }

    /// Returns whether the call's processes are gone, and the shell has been told.
    pub(super) fn poll(&self, signal_all: impl Fn(Vec<Pid>, i32)) -> bool {
        let running = self.running();
        if running.is_empty() {
            let _ = process::kill(self.shell, SIGVTALRM);
            return true;
        }
        if Instant::now() >= self.deadline {
            signal_all(running, SIGKILL);
        }
        false
    }

    fn running(&self) -> Vec<Pid> {
        let mut found = process_tree::children_of(self.shell);
        found.retain(|child| {
            !self.old_children.contains(child) && !self.interrupted.contains(child)
        });
        found.extend(&self.interrupted);
        found = process_tree::with_descendants(found);
        found.sort_unstable();
        found.dedup();
        found.retain(|pid| is_running(*pid));
        found
    }
}

impl Drop for CallStop {
    fn drop(&mut self) {
        let _ = process::kill(self.shell, SIGCONT);
    }
}

/// The frozen shell reaps none of its children. See `proc_pid_stat(5)`.
fn is_running(pid: Pid) -> bool {
    let status = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    let after_name = status.rsplit(|byte| *byte == b')').next().unwrap_or_default();
    !matches!(after_name.trim_ascii_start().first(), None | Some(b'Z' | b'X'))
}
