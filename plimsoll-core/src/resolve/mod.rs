//! Validates a spec, looks its paths up on the host, and holds it to its policy's class.

mod bounds;
mod checkpoint;
mod hide;
mod paths;
mod python;
mod resolved;

pub use bounds::Bounds;
pub use checkpoint::Checkpoint;
pub(crate) use resolved::Resolved;
