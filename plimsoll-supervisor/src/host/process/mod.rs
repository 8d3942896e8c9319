//! The processes that the host starts: the supervisor, runtimes, and the tools that they come from.

pub(crate) mod log;
pub(crate) mod program;
pub(super) mod runtime;
pub(crate) mod scope;
pub(crate) mod tool;
