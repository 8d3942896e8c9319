//! One launch, from the first folder to an open channel. Whatever fails, nothing is left.
//!
//! Start reading at `open.rs`. A backend takes part by implementing [`WallBuilder`].

mod apparmor;
mod builder;
mod checkpoint;
mod detached;
mod diagnosis;
mod filters;
pub(super) mod handshake;
mod limits;
mod open;
mod own_folders;
mod private_view;
mod resources;
mod saved_python;
mod scratch;
pub(super) mod spawn_error;
mod users;
mod wall_builder;

pub use builder::Launch;
pub use checkpoint::CheckpointFolder;
pub use detached::host_end;
pub use filters::FilterTerms;
pub use own_folders::OwnFolder;
pub use saved_python::TEMPLATES;
pub use wall_builder::{Copiers, WallBuilder};
