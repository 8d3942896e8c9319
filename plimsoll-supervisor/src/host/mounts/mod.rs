//! What the code sees of the host's files, planned as plain data.

pub(super) mod git;
mod git_index;
mod layout;
mod private;
mod rules;
mod share;
mod system;

pub use layout::Layout;
pub use private::{CONTROLS, SCRATCH, SCRATCH_ROOT, USER, scratch_aliases, surroundings};
pub use rules::Rules;
pub use share::{Share, granted};
pub use system::system;
