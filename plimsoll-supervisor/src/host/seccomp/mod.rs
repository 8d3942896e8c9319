//! Seccomp filters. A call that a profile does not name fails with `ENOSYS`, as on an older kernel.

mod cache;
mod compile;
mod isolated;
mod ordinary;
mod profile;
mod setgid;
mod users;

pub use cache::FilterCache;
pub use ordinary::OPENS;
pub use profile::{IGNORE, Profile, Test, Verdict};
pub use setgid::MODE_CHANGES;
