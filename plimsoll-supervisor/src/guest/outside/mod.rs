//! What the supervisor's executable does outside the wall. Everything else in `guest` runs inside it.

pub(crate) mod launcher;
pub(crate) mod monitor;
pub(crate) mod spawner;
