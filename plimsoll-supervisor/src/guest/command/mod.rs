//! What runs in the two forks for one command: its keeper, and the process that becomes the command.

pub(crate) mod broker;
mod confined;
mod exec;
pub(crate) mod keeper;
pub(crate) mod message;
mod observe;
pub(crate) mod restrict;
