//! What the supervisor and its forks say to each other.

use crate::wire::{Observation, SpawnError};

wire! {
    /// From the supervisor to a keeper. If the supervisor is gone, that means `Kill` too.
    pub(crate) enum KeeperMessage {
        /// The command has started, and is killed after this time even if the host has stalled.
        Backstop { millis: u64 },
        Interrupt { after_ms: u64 },
        Signal { signal: i32 },
        Kill,
    }

    /// To the supervisor, on a command's exec socket.
    pub(crate) enum ExecReport {
        /// The wall is up, and the process waits for its program.
        Confined { observation: Observation },
        NotStarted { error: SpawnError },
    }
}
