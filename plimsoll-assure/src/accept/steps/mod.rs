//! One file for each step, and for what the other ways in add to steps 3 and 4.

mod apart;
pub(super) mod floor;
pub(super) mod limits;
pub(super) mod observe;
pub(super) mod pin;
mod ports;
pub(super) mod reach;
pub(super) mod record;
pub(super) mod refusal;
pub(super) mod ways;
