//! Watches a sandbox from outside its wall: usage figures, and the limits that the kernel does not enforce.

pub(super) mod limits;
pub(super) mod link;
pub(super) mod local;
