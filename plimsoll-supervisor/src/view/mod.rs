//! What the code sees of the host's files, planned as plain data.

mod layout;
mod private;
mod share;
mod system;

pub use layout::Layout;
pub use private::{CONTROLS, SCRATCH, USER, granted_apart, scratch_aliases, surroundings};
pub use share::{Share, granted};
pub use system::system;
