//! The floor checks, the choice of backend, and the bound on open sandboxes.
//!
//! Nothing runs without passing through `floor_checks.rs`.

mod capacity;
mod declared_files;
mod floor_checks;
mod launcher;
mod live_grants;
mod missing_control;
mod node_choice;
mod populate;
mod selection;
mod template;

pub(crate) use capacity::Capacity;
pub(crate) use declared_files::file_ids;
pub(crate) use floor_checks::{
    Launched, admit, admit_node, check_command, check_control, launch_on,
};
pub(crate) use launcher::{Launcher, PendingLaunch, Reserved};
pub(crate) use live_grants::check_grants_are_live;
pub(crate) use template::TemplateSource;
