//! One file for each step.

pub(super) mod floor;
pub(super) mod limits;
pub(super) mod observe;
pub(super) mod pin;
pub(super) mod reach;
pub(super) mod record;
pub(super) mod refusal;
