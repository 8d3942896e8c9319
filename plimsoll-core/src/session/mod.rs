//! An open sandbox: its commands, cells, files, deadlines and end.

mod audit;
mod capture;
pub(crate) mod cells;
mod child;
mod deadline;
mod expiry;
pub(crate) mod files;
mod handle;
mod job;
mod request_history;
mod teardown;

pub use child::{Child, Killer, Stdin};
pub use handle::Session;
pub(crate) use handle::{ReadySandbox, validate_command};
pub use job::Job;
pub(crate) use teardown::TeardownTasks;
