//! Watches a sandbox from outside its wall: usage figures, and the limits that the kernel does not enforce.
//!
//! This is the host's end. The monitor process itself is `guest/outside/monitor.rs`.

pub(super) mod limits;
pub(super) mod link;
pub(super) mod local;
