use std::time::Duration;

use crate::error::{Error, Result};
use crate::isolation::Control;
pub(crate) use crate::text::units::MAX_TIME;

const GIB: u64 = 1 << 30;
const MIN_MEMORY: u64 = 4 << 20;
const MIN_DISK: u64 = 64 << 10;
const MAX_BYTES: u64 = 1 << 50;
const MAX_TASKS: u32 = 1 << 20;

/// The limits that a whole sandbox shares, with the defaults filled in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Limits {
    pub(crate) memory: Option<u64>,
    pub(crate) tasks: Option<u32>,
    pub(crate) disk: Option<u64>,
    pub(crate) cpu_time: Option<Duration>,
    pub(crate) millicpus: Option<u32>,
}

impl Limits {
    /// Bytes of resident memory.
    pub fn memory(&self) -> u64 {
        self.memory.unwrap_or(GIB)
    }

    /// Processes and threads.
    pub fn tasks(&self) -> u32 {
        self.tasks.unwrap_or(256)
    }

    /// Bytes of scratch space.
    pub fn disk(&self) -> u64 {
        self.disk.unwrap_or(GIB)
    }

    /// CPU time over the sandbox's life.
    pub fn cpu_time(&self) -> Option<Duration> {
        self.cpu_time
    }

    /// CPUs kept busy, in thousandths.
    pub fn millicpus(&self) -> Option<u32> {
        self.millicpus
    }

    /// The limits that the caller stated. Each is applied, or the request is refused.
    pub(crate) fn stated(&self) -> impl Iterator<Item = Control> {
        [
            (self.memory.is_some(), Control::MEMORY),
            (self.tasks.is_some(), Control::TASKS),
            (self.disk.is_some(), Control::DISK),
            (self.cpu_time.is_some(), Control::CPU_TIME),
            (self.millicpus.is_some(), Control::CPUS),
        ]
        .into_iter()
        .filter_map(|(stated, control)| stated.then_some(control))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let (memory, disk, tasks) = (self.memory(), self.disk(), self.tasks());
        let problem = if !(MIN_MEMORY..=MAX_BYTES).contains(&memory) {
            format!("a memory limit of {memory} bytes is out of range: use 4MiB to 1024TiB")
        } else if !(MIN_DISK..=MAX_BYTES).contains(&disk) {
            format!("a disk limit of {disk} bytes is out of range: use 64KiB to 1024TiB")
        } else if !(1..=MAX_TASKS).contains(&tasks) {
            format!("a limit of {tasks} tasks is out of range: use 1 to {MAX_TASKS}")
        } else if self.millicpus.is_some_and(|share| !(10..=4_096_000).contains(&share)) {
            "the limit on cpus is out of range: use 0.01 to 4096".to_owned()
        } else {
            return self.cpu_time.map_or(Ok(()), |time| validate_time("CPU time limit", time));
        };
        Err(Error::invalid(problem))
    }
}

pub(crate) fn validate_time(what: &str, time: Duration) -> Result<()> {
    if (Duration::from_millis(1)..=MAX_TIME).contains(&time) {
        return Ok(());
    }
    Err(Error::invalid(format!("a {what} of {time:?} is out of range: use 1ms to 366 days")))
}
