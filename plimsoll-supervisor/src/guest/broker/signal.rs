//! `kill`, on kernels whose Landlock cannot scope signals.

use std::io;

use crate::sys::notify::Answer;
use crate::sys::process::{self, Pid};
use crate::sys::{self, EPERM, ESRCH};
use crate::tree;

/// Signals those of the targets that belong to this command.
pub(super) fn kill(caller: Pid, target: Pid, signal: i32) -> io::Result<Answer> {
    if target == caller {
        return Ok(Answer::Continue);
    }
    if target > 0 {
        return send(target, signal).map(|()| Answer::Done);
    }
    let mut members = tree::descendants();
    members.retain(|pid| match target {
        -1 => *pid != caller,
        _ => process::group_of(*pid) == target.checked_neg(),
    });
    let outcomes = members.into_iter().map(|pid| send(pid, signal));
    outcomes.reduce(Result::or).unwrap_or(Err(sys::error(ESRCH))).map(|()| Answer::Done)
}

fn send(pid: Pid, signal: i32) -> io::Result<()> {
    // Pinned before the check: if the id is reused in between, the signal goes to the dead.
    let pinned = process::pin(pid)?;
    if tree::is_descendant(pid) {
        return process::signal_pinned(&pinned, signal);
    }
    Err(sys::error(if process::group_of(pid).is_some() { EPERM } else { ESRCH }))
}
