//! `kill`, on kernels whose Landlock cannot scope signals.

use std::io;

use crate::process_tree;
use crate::sys;
use crate::sys::abi::ESRCH;
use crate::sys::notify::Answer;
use crate::sys::process::{self, Pid};

/// Signals those of the targets that belong to this command.
pub(super) fn kill(caller: Pid, target: Pid, signal: i32) -> io::Result<Answer> {
    if target == caller {
        return Ok(Answer::Continue);
    }
    if target > 0 {
        return process_tree::signal_descendant(target, signal).map(|()| Answer::Done);
    }
    let mut members = process_tree::descendants();
    members.retain(|pid| match target {
        -1 => *pid != caller,
        _ => process::getpgid(*pid) == target.checked_neg(),
    });
    let outcomes = members.into_iter().map(|pid| process_tree::signal_descendant(pid, signal));
    outcomes.reduce(Result::or).unwrap_or(Err(sys::error(ESRCH))).map(|()| Answer::Done)
}
