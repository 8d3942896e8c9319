//! Who hears of each run, and who can stop it: observers and the policy.

mod observer;
mod policy;

pub(crate) use observer::Observers;
pub use observer::{Observer, Refusal};
pub use policy::{CommandAudit, Crossing, Direction, FileAudit, PolicyHook, SandboxAudit};
