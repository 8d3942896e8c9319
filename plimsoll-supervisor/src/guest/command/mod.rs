//! What runs in the two forks for one command: its keeper, and the process that becomes the command.

pub(crate) mod account;
pub(crate) mod broker;
mod call_stop;
mod confined;
mod exec;
mod identity;
pub(crate) mod keeper;
mod leftovers;
pub(crate) mod message;
mod observe;
mod path_request;
pub(crate) mod restrict;
pub(crate) mod role;
mod signal_relay;
mod template;
mod tracer;
