//! The host's end of the channel to a supervisor, over any byte stream.
//!
//! Once code has run, whatever arrives may be the code's doing, so every message is checked and a
//! [`Violation`] ends the sandbox. This folder has no Linux code. It reaches the machine that the
//! sandbox runs on only through [`Monitor`] and [`Teardown`].

mod attempts;
mod checkpoint;
mod command;
mod daemons;
mod environment;
mod file_error;
mod files;
mod freeze;
mod host_side;
mod listing;
mod mux;
mod paths;
mod reader;
mod recovery;
mod remote;
mod running;
#[cfg(test)]
mod tests;
mod tunnel;
mod tunnel_table;
mod violation;
mod write_back;
mod write_back_state;

pub(crate) use attempts::{Explainer, Relevance};
pub(crate) use checkpoint::SavedSandbox;
pub use environment::Environment;
pub(crate) use host_side::{Activity, Baseline, Copying, Coverage, HostSide, Monitor, Teardown};
pub use host_side::{Checkpointer, GrantWriter, NewChannel, Saved};
pub(crate) use reader::FrameReader;
pub(crate) use remote::RemoteInstance;
pub(crate) use violation::Violation;
