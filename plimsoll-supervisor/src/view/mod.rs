//! What the code sees of the host's files, planned as plain data.

mod layout;
mod private;
mod share;

pub use layout::Layout;
pub use private::{CONTROLS, SCRATCH, USER, granted_apart, scratch_aliases, surroundings};
pub use share::{Share, granted, system};
