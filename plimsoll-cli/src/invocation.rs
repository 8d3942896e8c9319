//! How this process was started: as a program of its own, or by Python.

use std::ffi::OsString;
use std::process::Command;
use std::sync::OnceLock;

static INVOCATION: OnceLock<Invocation> = OnceLock::new();

struct Invocation {
    own_command: Vec<OsString>,
    arguments: Vec<OsString>,
}

pub(crate) fn set(own_command: Vec<OsString>, arguments: Vec<OsString>) {
    INVOCATION.get_or_init(|| Invocation { own_command, arguments });
}

pub(crate) fn arguments() -> &'static [OsString] {
    &get().arguments
}

/// Starts `plimsoll` again, with no arguments yet.
pub(crate) fn own_command() -> Command {
    let mut command = Command::new(&get().own_command[0]);
    command.args(&get().own_command[1..]);
    command
}

fn get() -> &'static Invocation {
    INVOCATION.get().expect("`main` sets it first")
}
