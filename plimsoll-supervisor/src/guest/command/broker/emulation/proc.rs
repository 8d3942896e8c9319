//! Opens the `/proc` entries of the sandbox's own processes, and the facts about the machine.
//!
//! Landlock cannot name these, since each process has its own. The folder of a process is opened first, and both
//! the check and the entry are read through it, so neither can be about another process with the same id.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::parent_id;
use std::path::Path;

use super::view::View;
use crate::command::broker::caller::Request;
use crate::process_tree;
use crate::sys::abi::*;
use crate::sys::process::Pid;
use crate::sys::{self, fd};

#[rustfmt::skip]
const MACHINE: [&str; 16] = [
    "cpuinfo", "meminfo", "stat", "loadavg", "uptime", "vmstat", "version", "filesystems", "sys/kernel/osrelease",
    "sys/kernel/pid_max", "sys/kernel/threads-max", "sys/kernel/random/uuid", "sys/kernel/ngroups_max",
    "sys/vm/overcommit_memory", "sys/vm/max_map_count", "sys/net/core/somaxconn",
];
/// What `ps` reads. A command may open these of any process in the sandbox.
const PUBLIC: [&str; 8] =
    ["stat", "statm", "status", "cmdline", "comm", "limits", "children", "oom_score_adj"];
/// And these of its own. The rest shows the host's mounts or network, or can change a process.
const PRIVATE: [&str; 8] =
    ["maps", "smaps", "smaps_rollup", "environ", "auxv", "io", "fd", "wchan"];

/// Whether a relative path that begins with this name could be one of `/proc`.
pub(super) fn is_name(name: &str) -> bool {
    ["self", "task"]
        .iter()
        .chain(&PUBLIC)
        .chain(&PRIVATE)
        .chain(&MACHINE)
        .any(|known| *known == name)
        || is_id(name)
}

/// `None` if the path is left to Landlock.
pub(super) fn open(
    request: &Request<'_>,
    path: &Path,
    flags: i32,
    view: &View<'_>,
) -> Option<io::Result<File>> {
    let within = path.strip_prefix("/proc").ok().filter(|_| flags & O_PATH == 0)?;
    let names = within.iter().map(|name| name.to_str()).collect::<Option<Vec<_>>>()?;
    // A thread is named by writing to this, which the kernel allows only within one process.
    let is_comm = names.last() == Some(&"comm");
    if flags & O_ACCMODE != O_RDONLY && !is_comm {
        return None;
    }
    let flags = flags & (O_ACCMODE | O_NONBLOCK | O_DIRECTORY);
    let top = match names[..] {
        [] => return Some(list(view)),
        _ if MACHINE.iter().any(|fact| within == Path::new(fact)) => {
            return Some(fd::open(path, flags));
        }
        ["self", ..] => request.process().ok()?.to_string(),
        ["thread-self", ..] => format!("{}/task/{}", request.process().ok()?, request.thread.id),
        [id, ..] if is_id(id) => id.into(),
        _ => return None,
    };
    let entry = match names[1..] {
        ["task", id, ref entry @ ..] if is_id(id) => entry,
        ["task"] => &[],
        ref entry => entry,
    };
    let is_public = match entry {
        [] => true,
        [name] if PUBLIC.contains(name) => true,
        [name] if PRIVATE.contains(name) => false,
        _ => return None,
    };
    let process = fd::open(Path::new("/proc").join(top), O_PATH).ok()?;
    // Only a keeper traces the sandbox's processes, and every keeper is a child of the supervisor.
    let tracer: Pid =
        process_tree::status_text(fd::path_of(&process).join("status"), "TracerPid:")?
            .parse()
            .ok()?;
    let is_own = tracer == std::process::id() as Pid;
    let is_shown =
        is_own || is_public && keepers().contains(&tracer) || is_public && is_own_zombie(&process);
    let rest = Path::new(".").join(names[1..].join("/"));
    Some(if is_shown { fd::openat(&process, &rest, flags, 0) } else { Err(sys::error(EACCES)) })
}

/// A process that has ended is no longer traced, while it waits for its parent.
fn is_own_zombie(process: &File) -> bool {
    let parent = process_tree::status_text(fd::path_of(process).join("status"), "PPid:");
    let tracer =
        parent.and_then(|parent| process_tree::status_field(parent.parse().ok()?, "TracerPid:"));
    tracer == Some(std::process::id() as Pid)
}

/// A folder that has one name for each of the sandbox's processes.
fn list(view: &View<'_>) -> io::Result<File> {
    let folder = view.folder().join("proc");
    fs::create_dir_all(folder.join("self"))?;
    let keepers = keepers();
    let ids = process_tree::with_descendants(keepers.clone())
        .into_iter()
        .filter(|id| !keepers.contains(id));
    let mut missing: BTreeSet<_> = ids.map(|id| id.to_string()).collect();
    // Another command's keeper may be doing the same.
    for entry in fs::read_dir(&folder)?.flatten() {
        if entry.file_name().to_str().is_some_and(|name| is_id(name) && !missing.remove(name)) {
            let _ = fs::remove_dir(entry.path());
        }
    }
    for id in missing {
        let _ = fs::create_dir(folder.join(id));
    }
    File::open(folder)
}

fn keepers() -> Vec<Pid> {
    let mut keepers = process_tree::children_of(parent_id() as Pid);
    // Where `/proc` hides the supervisor, there is still this one.
    keepers.push(std::process::id() as Pid);
    keepers
}

fn is_id(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_digit())
}
