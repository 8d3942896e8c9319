//! The state folder: where sandboxes keep their files on the host, and the locks that say who owns them.

pub(crate) mod folders;
pub(super) mod locked_dir;
pub(super) mod writers;
