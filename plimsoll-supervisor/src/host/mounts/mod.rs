//! What the code sees of the host's files, planned as plain data.

mod accounts;
pub(super) mod git;
mod git_index;
mod layout;
mod private;
mod rules;
mod share;
mod system;
mod trust;
mod writable_root;

pub use accounts::made_up_etc;
pub use layout::Layout;
pub(crate) use private::foreign_names;
pub use private::{
    ALIASES, CONTROLS, DEVICE_LINKS, DEVICES, SCRATCH, SCRATCH_ROOT, USER, scratch_aliases,
    shared_scratch, surroundings,
};
pub use rules::Rules;
pub use share::{Share, StandIn, granted};
pub use system::{search_path, system};
