//! One file for each step.

pub(super) mod limits;
pub(super) mod pin;
pub(super) mod reach;
pub(super) mod record;
pub(super) mod refusal;
pub(super) mod sight;
pub(super) mod writing;
