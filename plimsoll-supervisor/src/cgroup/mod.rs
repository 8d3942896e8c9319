//! Hard limits, through cgroup v1 or v2.

mod counters;
mod parents;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub(crate) use counters::Counters;
pub(crate) use parents::Parents;

use crate::claim::Claim;
use crate::descriptors;
use crate::sys::Pidfd;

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
    claims: Vec<Claim>,
    pub(crate) counters: Counters,
    pub(crate) limits_cpus: bool,
}

impl Cgroup {
    pub(crate) fn make(parents: &Parents, bounds: Bounds) -> io::Result<Cgroup> {
        let counters = Counters { v2: parents.v2, limit: bounds.memory, ..Counters::default() };
        let mut cgroup = Cgroup { claims: Vec::new(), counters, limits_cpus: false };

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
            let (cpu, quota) = (cgroup.folder(parent)?, u64::from(millicpus) * PERIOD / 1000);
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
    pub(crate) fn entrances(&self) -> io::Result<Vec<File>> {
        // Moving one thread spares the kernel a lock on every process of the machine.
        let name = if self.counters.v2 { "cgroup.procs" } else { "tasks" };
        let open = |claim: &Claim| File::options().write(true).open(claim.path.join(name));
        self.claims.iter().map(open).collect()
    }

    pub(crate) fn remove(&mut self) -> io::Result<()> {
        self.claims.drain(..).map(|claim| claim.end(remove)).fold(Ok(()), Result::and)
    }

    fn folder(&mut self, parent: &Path) -> io::Result<PathBuf> {
        if let Some(made) = self.claims.iter().find(|claim| claim.path.parent() == Some(parent)) {
            return Ok(made.path.clone());
        }
        let claim = Claim::make(parent, 0o700)?;
        let path = claim.path.clone();
        self.claims.push(claim);
        Ok(path)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // The next sweep tries again.
        let _ = self.remove();
    }
}

/// Kills whatever is still in the cgroup, which is nothing unless its supervisor was killed.
fn remove(cgroup: &Path) -> io::Result<()> {
    let members = || -> Vec<u32> {
        let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
        listed.lines().filter_map(|pid| pid.parse().ok()).collect()
    };
    let deadline = Instant::now() + Duration::from_secs(5);
    loop {
        match fs::remove_dir(cgroup) {
            Err(e) if e.kind() == io::ErrorKind::ResourceBusy && Instant::now() < deadline => {}
            outcome => return outcome,
        }
        if write(cgroup, "cgroup.kill", 1).is_err() {
            // A process that is listed both before and after it was pinned is the one that was pinned.
            let pinned: Vec<_> = members().into_iter().map(|pid| (pid, Pidfd::open(pid))).collect();
            let still = members();
            let pinned = pinned.into_iter().filter(|(pid, _)| still.contains(pid));
            pinned.flat_map(|(_, process)| process).for_each(|process| process.kill());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn write(cgroup: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    let opened = File::options().write(true).open(cgroup.join(file));
    let written = opened.and_then(|mut opened| opened.write_all(value.to_string().as_bytes()));
    written.map_err(|cause| match descriptors::are_lacking(&cause) {
        true => cause,
        false => io::Error::new(cause.kind(), format!("{file}: {cause}")),
    })
}

fn write_if_there(cgroup: &Path, file: &str, value: u64) -> io::Result<()> {
    match write(cgroup, file, value) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
