//! What the code sees of the host's files, planned as plain data.

mod git;
mod git_index;
mod layout;
mod own_folders;
mod private;
mod rules;
mod share;
mod system;

pub use layout::Layout;
pub use own_folders::OwnFolder;
pub use private::{CONTROLS, SCRATCH, USER, scratch_aliases, surroundings};
pub use rules::Rules;
pub use share::{Share, granted};
pub use system::system;
