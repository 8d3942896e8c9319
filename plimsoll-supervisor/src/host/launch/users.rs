//! The part of a launch for a sandbox whose commands can name their user.

use plimsoll_core::{Boundary, Control, Enforcement};

use super::builder::Launch;

impl Launch {
    /// Adds the controls that only some sandboxes of a backend have.
    pub(super) fn with_users(&self, boundary: Boundary) -> Boundary {
        let controls = [
            self.plan.wall.users.as_ref().map(|_| Control::USERS),
            self.plan.wall.has_real_users().then_some(Control::SEPARATE_USERS),
            self.admitted.writable_root().then_some(Control::WRITABLE_ROOT),
        ];
        boundary.with_controls(controls.into_iter().flatten(), Enforcement::Enforced)
    }
}
