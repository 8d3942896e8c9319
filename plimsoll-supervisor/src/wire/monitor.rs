//! What the host and the monitor say to each other. The code can reach neither end.

use std::path::PathBuf;

wire! {
    /// From the host: the limits to poll. Each such message replaces the one before.
    #[derive(Default)]
    pub struct PolledLimits {
        /// The id of the newest command, while any runs. It is sent before that command is.
        newest: Option<u64>,
        /// How many of the monitor's reports the host has read.
        heard: u64,
        /// The least time between two polls.
        pause_ms: u64,
        /// How long the host gets to act on a verdict, before the monitor kills the processes itself.
        patience_ms: u64,
        /// How many generations, from the monitor down, are Plimsoll's own and not the code's.
        own_generations: u32,
        memory: Option<u64>,
        tasks: Option<u64>,
        cpu: Option<CpuBudget>,
        scratch: Option<ScratchBudget>,
    }

    /// The most CPU time, with what was used before the sandbox was ready.
    pub struct CpuBudget {
        micros: u64,
        counter: Option<CpuCounter>,
        /// For a host that cannot read the time used: whenever this changes, only the time from then on counts.
        restarts: u32,
    }

    /// The file of a cgroup that counts CPU time.
    pub enum CpuCounter { V1 { path: PathBuf }, V2 { path: PathBuf } }

    /// The most bytes beneath a folder of the host's, which the code sees at each of `seen_as`.
    pub struct ScratchBudget { path: PathBuf, seen_as: Vec<PathBuf>, bytes: u64 }

    /// From the monitor.
    pub struct MonitorReport { peak_memory: u64, verdict: Option<Verdict> }

    /// A limit was passed while the commands up to `newest` were running.
    #[derive(Copy)]
    pub struct Verdict { limit: Limit, newest: u64 }

    /// A polled limit. `Blind` means that the monitor could not see the processes.
    #[derive(Copy)]
    pub enum Limit { Memory, Tasks, CpuTime, Disk, Blind }
}
