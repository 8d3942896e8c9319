use std::collections::BTreeSet;
use std::time::Duration;

use super::termination::Termination;
use crate::isolation::{Control, Note};

/// A backend's report on a command that has ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exit {
    /// How it ended.
    pub termination: Termination,
    /// CPU time used, if measured.
    pub cpu: Option<Duration>,
    /// The most resident memory, in bytes, if measured.
    pub peak_memory: Option<u64>,
    /// Limits that denied the command something, such as a fork or a write.
    pub limits_reached: BTreeSet<Control>,
    /// How long it ran, by the sandbox's clock. It counts only if the caller itself was stopped meanwhile.
    pub elapsed: Option<Duration>,
    /// How many bytes of standard input it read, if measured.
    pub stdin_read: Option<u64>,
    /// What the caller should know of this command.
    pub notes: Vec<Note>,
}

impl From<Termination> for Exit {
    fn from(termination: Termination) -> Exit {
        Exit {
            termination,
            cpu: None,
            peak_memory: None,
            limits_reached: BTreeSet::new(),
            elapsed: None,
            stdin_read: None,
            notes: Vec::new(),
        }
    }
}
