//! The audit log: one JSON object a line, each holding the hash of the one before.

mod event;
mod group_commit;
mod keys;
mod line;
mod log;
mod verify;

pub(crate) use event::{Digests, Entry, Event, Run};
pub use keys::make_signing_key;
pub(crate) use line::Line;
pub(crate) use log::{Log, Receipt};
pub use verify::{Verified, Verifier};
