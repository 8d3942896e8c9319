//! The Linux side of a sandbox on this machine. Each folder is one mechanism, and `launch` puts them together.

mod cgroup;
pub(crate) mod confirm;
mod descriptors;
pub(crate) mod error;
mod explain;
pub mod landlock;
pub(crate) mod launch;
mod monitor;
pub mod mounts;
pub mod pod;
pub(crate) mod process;
pub mod seccomp;
pub(crate) mod state;
pub(crate) mod survey;
