//! Validates a spec, looks its paths up on the host, and holds it to its policy's class.

mod bounds;
mod checkpoint;
mod hide;
mod host_program;
mod links;
mod paths;
mod project;
mod python;
mod resolved;
mod template;
mod toolchain;

pub use bounds::Bounds;
pub use checkpoint::Checkpoint;
pub(crate) use links::{KnownLinks, exposed_path};
pub(crate) use project::Project;
pub(crate) use resolved::Resolved;
