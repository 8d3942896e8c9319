//! What a command's process is forked for. It is confined for that before it gets its program.

use super::account::Account;
use crate::setup::Sandbox;
use crate::wire::{Brokering, Emulation, Exec};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role<'a> {
    /// A command of the default user that first reports what it sees.
    Observed,
    Default,
    User(&'a Account),
    /// It executes nothing, and is trusted as the supervisor is.
    Archiver,
}

impl<'a> Role<'a> {
    pub(crate) fn of(exec: &Exec, account: Option<&'a Account>) -> Role<'a> {
        match (&exec.archive, account) {
            (Some(_), _) => Role::Archiver,
            (None, Some(account)) => Role::User(account),
            (None, None) => Role::Default,
        }
    }

    /// Its seccomp program.
    pub(crate) fn filter(self, sandbox: &Sandbox) -> &[u8] {
        match (self, &sandbox.plan.wall.users) {
            (Role::User(_), Some(users)) => &users.filter,
            _ => &sandbox.plan.wall.filter,
        }
    }

    pub(crate) fn emulation(self, sandbox: &Sandbox) -> Option<&Emulation> {
        self.brokering(sandbox)?.emulation.as_ref()
    }

    pub(crate) fn brokering(self, sandbox: &Sandbox) -> Option<&Brokering> {
        let wall = &sandbox.plan.wall;
        match self {
            Role::Observed | Role::Default => wall.broker.as_ref(),
            Role::User(_) => wall.users.as_ref()?.broker.as_ref(),
            Role::Archiver => None,
        }
    }
}
