//! What the supervisor and its forks say to each other.

use crate::wire::{Observation, SpawnError};

wire! {
    /// From the supervisor to a keeper. If the supervisor is gone, that means `Kill` too.
    pub(crate) enum KeeperMessage {
        /// The command has started, and is killed after this time even if the host has stalled.
        Start { backstop_ms: u64, keeps_daemons: bool },
        /// With `old_children`, the first process's other children are signalled too.
        Interrupt { after_ms: u64, old_children: Option<Vec<i32>> },
        /// To the command's own process group, unless another is in its terminal's foreground.
        Signal { signal: i32, foreground: Option<i32> },
        Kill,
    }

    /// To the supervisor, on a command's exec socket.
    pub(crate) enum ExecReport {
        /// The wall is up, and the process waits for its program.
        Confined { observation: Observation },
        NotStarted { error: SpawnError },
    }
}
