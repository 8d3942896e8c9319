//! The part of a launch for a sandbox whose commands can name their user.

use plimsoll_core::{Boundary, Control, Enforcement, Result};

use super::builder::Launch;
use crate::host::seccomp::Profile;
use crate::wire::Users;

impl Launch {
    /// Lets commands name their user, if that is asked for. `profile` is the default user's.
    ///
    /// Users can be real only on a kernel of the sandbox's own.
    pub fn plan_users(&mut self, mut profile: Profile, are_real: bool) -> Result<()> {
        if !self.admitted.has_users() {
            return Ok(());
        }
        let broker = if are_real {
            profile.allow_users();
            None
        } else {
            Some(profile.pretend_users())
        };
        let filter = self.step("compile the users' seccomp filter", |_| profile.compile())?;
        self.plan.wall.users = Some(Users { are_real, filter, broker });
        Ok(())
    }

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
