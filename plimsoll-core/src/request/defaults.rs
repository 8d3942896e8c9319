use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use super::command::Command;

/// What every command of a sandbox starts with, unless it says otherwise.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Defaults {
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) user: Option<String>,
}

impl Defaults {
    pub(crate) fn apply(&self, mut command: Command) -> Command {
        for (name, value) in &self.env {
            command.env.entry(name.clone()).or_insert_with(|| value.clone());
        }
        command.user = command.user.or_else(|| self.user.clone());
        command.cwd = match (&self.cwd, command.cwd) {
            (Some(usual), Some(own)) => Some(usual.join(own)),
            (usual, own) => own.or_else(|| usual.clone()),
        };
        command
    }
}

// Values often hold secrets, and `Debug` ends up in logs.
impl fmt::Debug for Defaults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Defaults")
            .field("env", &self.env.keys())
            .field("cwd", &self.cwd)
            .field("user", &self.user)
            .finish()
    }
}
