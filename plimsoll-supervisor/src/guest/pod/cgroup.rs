//! The container's own memory cgroup, which its runtime mounts read-only.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

const V2: &str = "/sys/fs/cgroup/memory";
const V1: &str = "/sys/fs/cgroup/memory/memory";

pub(super) struct Counters {
    events: Option<File>,
    peak: Option<File>,
}

/// `u64::MAX` if there is none, and `None` if that cannot be seen.
pub(super) fn memory_limit() -> Option<u64> {
    let text = fs::read_to_string(format!("{V2}.max"))
        .or_else(|_| fs::read_to_string(format!("{V1}.limit_in_bytes")));
    Some(text.ok()?.trim().parse().unwrap_or(u64::MAX))
}

impl Counters {
    pub(super) fn open() -> Counters {
        let open = |v2, v1| File::open(format!("{V2}.{v2}")).or(File::open(format!("{V1}.{v1}")));
        Counters {
            events: open("events", "oom_control").ok(),
            peak: open("peak", "max_usage_in_bytes").ok(),
        }
    }

    pub(super) fn has_kills(&self) -> bool {
        self.events.is_some()
    }

    /// The kills and the peak.
    pub(super) fn read(&self) -> (u64, u64) {
        let read = |file: &Option<File>, key| {
            let mut bytes = [0; 256];
            let length = file.as_ref()?.read_at(&mut bytes, 0).ok()?;
            let text = str::from_utf8(&bytes[..length]).ok()?;
            text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
        };
        (read(&self.events, "oom_kill ").unwrap_or(0), read(&self.peak, "").unwrap_or(0))
    }
}
