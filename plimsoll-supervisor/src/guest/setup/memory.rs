//! A virtual machine's own cgroup for the code. It spares the supervisor when memory runs out.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::sys::abi::{POLLPRI, pollfd};
use crate::wire::{Ending, Status};

/// The room that a program needs for its own pages, or a sixteenth of the limit if that is less.
const PROGRAM_BYTES: u64 = 4 << 20;
/// How many dropped pages the code may read again while it lacks that room.
const MAX_REFAULTS: u64 = 2048;

pub(crate) struct MemoryCgroup {
    pub(crate) procs: File,
    limit: u64,
    events: File,
    current: File,
    stat: File,
    /// Older kernels lack these two.
    peak: Option<File>,
    kill: Option<File>,
    own_kills: Cell<u64>,
    /// The count of refaults when the room ran out.
    refaults_before: Cell<Option<u64>>,
}

impl MemoryCgroup {
    pub(super) fn create(limit: u64) -> io::Result<MemoryCgroup> {
        let cgroup = Path::new("/cgroup/code");
        fs::create_dir(cgroup)?;
        fs::write(cgroup.join("memory.max"), limit.to_string())?;
        fs::write(cgroup.join("memory.oom.group"), "1")?;
        let readable = |name| File::open(cgroup.join(name));
        let writable = |name| File::options().write(true).open(cgroup.join(name));
        Ok(MemoryCgroup {
            procs: writable("cgroup.procs")?,
            limit,
            events: readable("memory.events")?,
            current: readable("memory.current")?,
            stat: readable("memory.stat")?,
            peak: readable("memory.peak").ok(),
            kill: writable("cgroup.kill").ok(),
            own_kills: Cell::new(0),
            refaults_before: Cell::new(None),
        })
    }

    pub(crate) fn kills(&self) -> u64 {
        read_counter(&self.events, "oom_kill ").unwrap_or(0) + self.own_kills.get()
    }

    /// Ready when the code has run into the limit.
    pub(crate) fn pollfd(&self) -> pollfd {
        pollfd::new(Some(&self.events), POLLPRI)
    }

    /// Kills the code if it has left no room for its programs, and so makes no progress.
    ///
    /// Their pages are charged here too. The kernel kills nothing while it can drop one of them, so the code
    /// would read the same pages again and again until its timeout.
    pub(crate) fn stop_thrashing(&self) {
        // Reading the events also clears `pollfd`.
        let _ = self.kills();
        let used = read_counter(&self.current, "").unwrap_or(0);
        let stat = read_text(&self.stat);
        let [active, inactive, slab, refaults] =
            ["active_file ", "inactive_file ", "slab_reclaimable ", "workingset_refault_file "]
                .map(|key| find_counter(&stat, key).unwrap_or(0));
        let held = used.saturating_sub(active + inactive + slab);
        let before = self.refaults_before.take();
        if held <= self.limit - PROGRAM_BYTES.min(self.limit / 16) {
            return;
        }
        let before = before.unwrap_or(refaults);
        if refaults < before + MAX_REFAULTS {
            self.refaults_before.set(Some(before));
        } else if self.kill.as_ref().is_some_and(|mut file| file.write_all(b"1").is_ok()) {
            self.own_kills.set(self.own_kills.get() + 1);
        }
    }

    /// Adds what only this kernel knows to a command's ending.
    pub(crate) fn amend(&self, ending: &mut Ending, kills_before: u64) {
        if self.kills() > kills_before {
            ending.status = Status::OutOfMemory;
        }
        let peak = self.peak.as_ref().and_then(|file| read_counter(file, ""));
        ending.peak_memory = peak.unwrap_or(ending.peak_memory);
    }
}

fn read_counter(file: &File, key: &str) -> Option<u64> {
    find_counter(&read_text(file), key)
}

fn find_counter(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
}

fn read_text(file: &File) -> String {
    let mut bytes = [0; 4096];
    let length = file.read_at(&mut bytes, 0).unwrap_or(0);
    String::from_utf8_lossy(&bytes[..length]).into_owned()
}
