//! This process's descendants. It is a subreaper, so none of them can leave.

use std::collections::BTreeSet;
use std::{fs, io};

use crate::sys;
use crate::sys::abi::{EPERM, ESRCH, SIGKILL};
use crate::sys::process::{self, Pid, Reaped};
use crate::sys::ptrace::{self, Event};

/// Kills and reaps every descendant, and signals nothing else.
///
/// Only children are signalled, since only their ids cannot be reused meanwhile. Each round orphans
/// the next generation. Nothing is reaped until the end, so the dead go on counting against the
/// task limit, and code that forks to outrun the rounds runs out of tasks.
pub(crate) fn end_descendants() {
    while !reap_ended() {
        let own_group = process::getpgid(0);
        let mut killed = BTreeSet::new();
        loop {
            // Only a limit that the code has lowered can cause this. Exiting ends the sandbox.
            let Ok(mut fresh) = own_children() else { process::exit(1) };
            fresh.retain(|child| killed.insert(*child));
            if fresh.is_empty() {
                break;
            }
            for child in &fresh {
                // Each command has a session of its own, so any other group holds descendants alone. A
                // signal to a group also reaches a child that is just being forked.
                if let Some(group) = process::getpgid(*child)
                    && Some(group) != own_group
                {
                    let _ = process::kill(-group, SIGKILL);
                }
                let _ = process::kill(*child, SIGKILL);
            }
            fresh.into_iter().for_each(process::wait_without_reaping);
        }
    }
}

/// The same, if this process traces them all.
///
/// A thread that forks waits for its tracer, and so does its child. None is resumed, so none can outrun the rounds.
pub(crate) fn end_traced_descendants() {
    loop {
        // Only a limit that the code has lowered can cause this. Exiting kills whatever is traced.
        let Ok(children) = own_children() else { process::exit(1) };
        for child in children {
            let _ = process::kill(child, SIGKILL);
        }
        for waits in std::iter::once(true).chain(std::iter::repeat(false)) {
            match ptrace::next_event(waits) {
                Err(_) => return,
                Ok(None) => break,
                Ok(Some((_, Event::Ended(_)))) => {}
                // Its id cannot be reused until its tracer has seen it end.
                Ok(Some((thread, _))) => drop(process::kill(thread, SIGKILL)),
            }
        }
    }
}

/// Returns whether no child is left.
fn reap_ended() -> bool {
    loop {
        match process::reap(false) {
            Reaped::Child(..) => {}
            left => return matches!(left, Reaped::NoChildren),
        }
    }
}

pub(crate) fn own_children() -> io::Result<Vec<Pid>> {
    read_ids(format!("/proc/self/task/{}/children", std::process::id()))
}

/// The descendants of a moment ago. An id may have been reused since.
pub(crate) fn descendants() -> Vec<Pid> {
    with_descendants(own_children().unwrap_or_default())
}

/// The children that a process's first thread has.
pub(crate) fn children_of(process: Pid) -> Vec<Pid> {
    read_ids(format!("/proc/{process}/task/{process}/children")).unwrap_or_default()
}

/// The children of a process that `hidepid` hides. It reads the status of every process in view.
pub(crate) fn children_of_hidden(process: Pid) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let in_view = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    in_view.filter(|pid| status_field(*pid, "PPid:") == Some(process)).collect()
}

/// These processes, and then their descendants.
pub(crate) fn with_descendants(mut found: Vec<Pid>) -> Vec<Pid> {
    let mut next = 0;
    while let Some(process) = found.get(next) {
        let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
        found.extend(threads.flat_map(|thread| read_ids(thread.path().join("children"))).flatten());
        next += 1;
    }
    found
}

/// Signals a process only if it is a descendant.
pub(crate) fn signal_descendant(pid: Pid, signal: i32) -> io::Result<()> {
    // The pidfd is opened before the check. If the id is reused in between, the signal still goes to
    // the process that has ended.
    let pidfd = process::pidfd_open(pid)?;
    if is_descendant(pid) {
        return process::pidfd_send_signal(&pidfd, signal);
    }
    Err(sys::error(if process::getpgid(pid).is_some() { EPERM } else { ESRCH }))
}

fn is_descendant(process: Pid) -> bool {
    let mut ancestors = std::iter::successors(Some(process), |pid| status_field(*pid, "PPid:"));
    ancestors.next();
    ancestors.any(|ancestor| ancestor as u32 == std::process::id())
}

/// A process id from `/proc/PID/status`.
pub(crate) fn status_field(thread: Pid, name: &str) -> Option<Pid> {
    status_text(format!("/proc/{thread}/status"), name)?.parse().ok()
}

/// One value of such a file.
pub(crate) fn status_text(file: impl AsRef<std::path::Path>, name: &str) -> Option<String> {
    // The kernel escapes line breaks in the one line that the code can choose.
    let status = fs::read(file).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| Some(line.strip_prefix(name)?.trim().into()))
}

fn read_ids(path: impl AsRef<std::path::Path>) -> io::Result<Vec<Pid>> {
    Ok(fs::read_to_string(path)?.split_whitespace().filter_map(|id| id.parse().ok()).collect())
}
