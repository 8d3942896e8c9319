use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::command::Command;

/// Where a sandbox looks for programs, after any granted Python and toolchains.
pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The default limit on a command's elapsed time in a project.
pub(crate) const PROJECT_TIMEOUT: Duration = Duration::from_secs(30 * 60);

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
