//! Hard limits, through cgroup v1 or v2.

mod counters;
mod files;
mod parents;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub(crate) use counters::Counters;
use files::{remove, write, write_if_there};
pub(crate) use parents::Parents;

use crate::host::state::locked_dir::LockedDir;

/// The scheduler's period, in microseconds.
const PERIOD: u64 = 100_000;

/// What a cgroup is to limit and count.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub(crate) memory: u64,
    pub(crate) tasks: Option<u32>,
    pub(crate) millicpus: Option<u32>,
    pub(crate) counts_cpu: bool,
}

/// One sandbox's cgroup. Under v1, that is a folder in each hierarchy that it needs.
#[derive(Debug)]
pub(crate) struct Cgroup {
    dirs: Vec<LockedDir>,
    pub(crate) counters: Counters,
    pub(crate) limits_cpus: bool,
}

impl Cgroup {
    pub(crate) fn make(parents: &Parents, bounds: Bounds) -> io::Result<Cgroup> {
        let counters = Counters { v2: parents.v2, limit: bounds.memory, ..Counters::default() };
        let mut cgroup = Cgroup { dirs: Vec::new(), counters, limits_cpus: false };

        let memory = cgroup.folder(&parents.memory)?;
        if parents.v2 {
            write(&memory, "memory.max", bounds.memory)?;
            write(&memory, "memory.oom.group", 1)?;
            // The file is missing where the kernel does not account for swap.
            write_if_there(&memory, "memory.swap.max", 0)?;
        } else {
            write(&memory, "memory.limit_in_bytes", bounds.memory)?;
            write_if_there(&memory, "memory.memsw.limit_in_bytes", bounds.memory)?;
            write_if_there(&memory, "memory.swappiness", 0)?;
            // A parent that has switched off the OOM killer passes that on, and the code would hang.
            write(&memory, "memory.oom_control", 0)?;
        }
        let kills = memory.join(if parents.v2 { "memory.events" } else { "memory.oom_control" });
        (cgroup.counters.kills, cgroup.counters.memory) = (Some(File::open(kills)?.into()), memory);

        if let Some((parent, most)) = parents.pids.as_ref().zip(bounds.tasks) {
            let pids = cgroup.folder(parent)?;
            write(&pids, "pids.max", most)?;
            cgroup.counters.pids = Some(pids);
        }
        if let Some((parent, millicpus)) = parents.cpu.as_ref().zip(bounds.millicpus) {
            let cpu = cgroup.folder(parent)?;
            let quota = u64::from(millicpus) * PERIOD / 1000;
            // Under v1 a quota above the parent's is refused, which must not cost the other limits.
            cgroup.limits_cpus = match parents.v2 {
                true => write(&cpu, "cpu.max", format_args!("{quota} {PERIOD}")).is_ok(),
                false => write(&cpu, "cpu.cfs_quota_us", quota).is_ok(),
            };
        }
        // Under v1 it takes a folder of its own, which costs every launch time.
        if let Some(parent) = parents.cpuacct.as_ref().filter(|_| parents.v2 || bounds.counts_cpu) {
            cgroup.counters.cpu = Some(cgroup.folder(parent)?);
        }
        Ok(cgroup)
    }

    /// The files that a process with one thread writes `0` to, to join.
    pub(crate) fn join_files(&self) -> io::Result<Vec<File>> {
        // Moving one thread spares the kernel a lock on every process of the machine.
        let name = if self.counters.v2 { "cgroup.procs" } else { "tasks" };
        let open = |dir: &LockedDir| File::options().write(true).open(dir.path.join(name));
        self.dirs.iter().map(open).collect()
    }

    pub(crate) fn remove(&mut self) -> io::Result<()> {
        // Every folder is tried, and the first failure is returned.
        let mut outcome = Ok(());
        for dir in self.dirs.drain(..) {
            outcome = outcome.and(dir.end(remove));
        }
        outcome
    }

    fn folder(&mut self, parent: &Path) -> io::Result<PathBuf> {
        if let Some(made) = self.dirs.iter().find(|dir| dir.path.parent() == Some(parent)) {
            return Ok(made.path.clone());
        }
        let dir = LockedDir::make(parent, 0o700)?;
        let path = dir.path.clone();
        self.dirs.push(dir);
        Ok(path)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // The next sweep tries again.
        let _ = self.remove();
    }
}
