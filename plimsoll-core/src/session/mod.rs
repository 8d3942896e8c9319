//! An open sandbox: its commands, cells, files, ports, deadlines and end.

mod audit;
mod capture;
pub(crate) mod cells;
mod child;
mod controller;
mod deadline;
mod eval;
mod expiry;
mod failure_notes;
mod file_access;
pub(crate) mod files;
mod fork;
mod handle;
mod job;
mod job_table;
mod network;
pub(crate) mod output_window;
mod ports;
mod project_guard;
mod request_history;
mod saving;
mod session_files;
mod teardown;
mod text_files;

pub use child::Child;
pub use controller::{Controller, Killer, Stdin};
pub use handle::Session;
pub(crate) use handle::{ReadySandbox, validate_command};
pub use job::Job;
pub use network::Connection;
pub(crate) use network::Listener;
pub use session_files::SessionFiles;
pub(crate) use teardown::TeardownTasks;
pub use text_files::Lines;
