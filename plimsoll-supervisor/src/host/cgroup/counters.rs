use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::wire::CpuCounter;

/// Reads what a cgroup has counted. A figure is `None` if it is not counted, or the cgroup is gone.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counters {
    pub(crate) v2: bool,
    pub(super) limit: u64,
    pub(super) memory: PathBuf,
    /// It is kept open, so that a verdict does not depend on a descriptor being free.
    pub(super) kills: Option<Arc<File>>,
    pub(crate) pids: Option<PathBuf>,
    pub(super) cpu: Option<PathBuf>,
}

impl Counters {
    /// How many processes were killed for passing the limit.
    pub(crate) fn memory_kills(&self) -> Option<u64> {
        let file = self.kills.as_ref()?;
        let kills = figure(file, "oom_kill ")?;
        // The count includes victims of a shortage further up, which is not this limit's doing.
        let own = || match self.v2 {
            true => figure(file, "oom ") > Some(0),
            false => self.peak_memory().is_none_or(|peak| peak > self.limit - self.limit / 8),
        };
        Some(if kills > 0 && own() { kills } else { 0 })
    }

    pub(crate) fn peak_memory(&self) -> Option<u64> {
        read(&self.memory, if self.v2 { "memory.peak" } else { "memory.max_usage_in_bytes" }, "")
    }

    pub(crate) fn denied_forks(&self) -> Option<u64> {
        read(self.pids.as_ref()?, "pids.events", "max ")
    }

    pub(crate) fn cpu_counter(&self) -> Option<CpuCounter> {
        let cgroup = self.cpu.as_ref()?;
        Some(match self.v2 {
            true => CpuCounter::V2 { path: cgroup.join("cpu.stat") },
            false => CpuCounter::V1 { path: cgroup.join("cpuacct.usage") },
        })
    }

    pub(crate) fn cpu(&self) -> Option<Duration> {
        match self.v2 {
            true => read(self.cpu.as_ref()?, "cpu.stat", "usage_usec ").map(Duration::from_micros),
            false => read(self.cpu.as_ref()?, "cpuacct.usage", "").map(Duration::from_nanos),
        }
    }
}

fn read(cgroup: &Path, file: &str, key: &str) -> Option<u64> {
    figure(&File::open(cgroup.join(file)).ok()?, key)
}

fn figure(file: &File, key: &str) -> Option<u64> {
    let mut bytes = [0; 1024];
    let length = file.read_at(&mut bytes, 0).ok()?;
    let text = str::from_utf8(&bytes[..length]).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
}
