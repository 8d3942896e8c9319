use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a command used. A figure that was not measured is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Figures", into = "Figures")]
pub struct Usage {
    pub(crate) wall: Duration,
    pub(crate) cpu: Option<Duration>,
    pub(crate) peak_memory: Option<u64>,
}

/// The stored form, which holds microseconds.
#[derive(Serialize, Deserialize)]
struct Figures {
    wall_ms: f64,
    cpu_ms: Option<f64>,
    peak_memory_bytes: Option<u64>,
}

impl Usage {
    /// Elapsed time, by the host's clock.
    pub fn wall(&self) -> Duration {
        self.wall
    }

    /// User and system CPU time.
    pub fn cpu(&self) -> Option<Duration> {
        self.cpu
    }

    /// The most resident memory that the sandbox has held, in bytes.
    pub fn peak_memory(&self) -> Option<u64> {
        self.peak_memory
    }
}

impl From<Usage> for Figures {
    fn from(Usage { wall, cpu, peak_memory }: Usage) -> Figures {
        let millis = |time: Duration| time.as_micros() as f64 / 1000.0;
        Figures { wall_ms: millis(wall), cpu_ms: cpu.map(millis), peak_memory_bytes: peak_memory }
    }
}

impl From<Figures> for Usage {
    fn from(Figures { wall_ms, cpu_ms, peak_memory_bytes }: Figures) -> Usage {
        let time = |millis: f64| Duration::from_micros((millis * 1000.0).round() as u64);
        Usage { wall: time(wall_ms), cpu: cpu_ms.map(time), peak_memory: peak_memory_bytes }
    }
}
