use std::fmt;

use serde::{Deserialize, Serialize};

/// How a command ended. It is never inferred from output or from a reserved exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Termination {
    /// The program exited by itself.
    Exited {
        /// Its exit status.
        code: i32,
    },
    /// A signal that Plimsoll did not send ended the program.
    Signaled {
        /// The signal's number.
        signal: i32,
    },
    /// The command ran past its wall time.
    TimedOut,
    /// The sandbox used up its CPU time.
    CpuLimit,
    /// The sandbox needed more memory than its limit.
    MemoryLimit,
    /// The sandbox was seen with more tasks than its limit. An enforced limit fails the fork instead.
    TaskLimit,
    /// The sandbox was seen past its scratch space. An enforced limit fails the write instead.
    DiskLimit,
    /// The command's output passed its ceiling.
    OutputLimit,
    /// The caller killed the command or closed its session.
    Cancelled,
    /// The sandbox stopped answering, or could no longer be watched. The command's own ending is not known.
    SandboxLost,
    /// A kind from a later version of Plimsoll.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Termination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Termination::Exited { code } => return write!(f, "exited with status {code}"),
            Termination::Signaled { signal } => return write!(f, "ended by signal {signal}"),
            Termination::TimedOut => "stopped at the time limit",
            Termination::CpuLimit => "stopped at the CPU time limit",
            Termination::MemoryLimit => "stopped at the memory limit",
            Termination::TaskLimit => "stopped at the task limit",
            Termination::DiskLimit => "stopped at the scratch space limit",
            Termination::OutputLimit => "stopped at the output ceiling",
            Termination::Cancelled => "cancelled",
            Termination::SandboxLost => "lost with its sandbox",
            Termination::Unknown => "ended in a way that this version does not know",
        })
    }
}
