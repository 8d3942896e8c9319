//! The one written form of a [`Spec`](crate::Spec) and a [`Command`](crate::Command), for Plimsoll's own fronts.
//!
//! Each field is a key of the serde form and, with the `clap` feature, the flag of the same name. So a new
//! option is added here once. It is outside the compatibility promise.

mod command;
mod forms;
mod spec;

pub use command::CommandOptions;
pub use spec::SpecOptions;
