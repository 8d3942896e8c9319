//! Attaches a policy to a runner. It is apart from `policy/`, which `oversight/` imports.

use std::sync::Arc;

use plimsoll_core::Runner;
use plimsoll_core::internal::oversee;

use crate::oversight::Enforcer;
use crate::policy::Policy;

impl Policy {
    /// Holds every request of `runner` to the class that it names, and logs it.
    #[doc(alias = "enforce", alias = "apply")]
    #[must_use]
    pub fn govern(&self, runner: Runner) -> Runner {
        oversee(runner, Arc::new(Enforcer(self.clone())))
    }
}
