//! Looks at a sandbox's processes and files from outside. The host and the supervisor both compile this.

pub(crate) mod listeners;
pub(crate) mod tree;
pub(crate) mod walk;
