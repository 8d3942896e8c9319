mod canaries;
mod cells;
mod commands;
mod cpython;
mod files;
mod forks;
mod grants;
mod hiding;
mod limits;
mod ordinary;
mod paths;
mod ports;
mod processes;
mod scratch;
mod sessions;
mod shell;
mod terminal;

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::{Command, ExecutionResult, Request, Sandbox};

pub use canaries::no_canary_is_reached;

use crate::Suite;

type Add = fn(Suite, &str, &Arc<dyn Sandbox>) -> Suite;

pub(crate) const GROUPS: [(&str, Add); 17] = [
    ("canaries", canaries::add),
    ("cells", cells::add),
    ("commands", commands::add),
    ("cpython", cpython::add),
    ("files", files::add),
    ("forks", forks::add),
    ("grants", grants::add),
    ("hiding", hiding::add),
    ("limits", limits::add),
    ("ordinary", ordinary::add),
    ("paths", paths::add),
    ("ports", ports::add),
    ("processes", processes::add),
    ("scratch", scratch::add),
    ("sessions", sessions::add),
    ("shell", shell::add),
    ("terminal", terminal::add),
];

const MIB: u64 = 1 << 20;
/// For what should come at once, on a host that may be slow and busy.
const WAIT: Duration = Duration::from_secs(120);

fn sh(script: &str) -> Request {
    Request::new("sh").args(["-c", script, "sh"])
}

fn python(script: &str) -> Request {
    Request::new("python3").args(["-c", script])
}

fn line(script: &str) -> Command {
    Command::new("sh").args(["-c", script, "sh"])
}

fn python_command(script: &str) -> Command {
    Command::new("python3").args(["-c", script]).timeout(WAIT)
}

fn note_kinds(result: &ExecutionResult) -> Vec<&str> {
    result.notes().iter().map(|note| note.kind.as_str()).collect()
}
