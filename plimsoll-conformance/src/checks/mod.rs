mod canaries;
mod cells;
mod commands;
mod cpython;
mod files;
mod grants;
mod hiding;
mod limits;
mod ordinary;
mod sessions;

use std::sync::Arc;

use plimsoll_core::{Command, ExecutionResult, Request, Sandbox};

use crate::Suite;

type Add = fn(Suite, &str, &Arc<dyn Sandbox>) -> Suite;

pub(crate) const GROUPS: [(&str, Add); 10] = [
    ("canaries", canaries::add),
    ("cells", cells::add),
    ("commands", commands::add),
    ("cpython", cpython::add),
    ("files", files::add),
    ("grants", grants::add),
    ("hiding", hiding::add),
    ("limits", limits::add),
    ("ordinary", ordinary::add),
    ("sessions", sessions::add),
];

const MIB: u64 = 1 << 20;

fn sh(script: &str) -> Request {
    Request::new("sh").args(["-c", script, "sh"])
}

fn python(script: &str) -> Request {
    Request::new("python3").args(["-c", script])
}

fn line(script: &str) -> Command {
    Command::new("sh").args(["-c", script, "sh"])
}

fn note_kinds(result: &ExecutionResult) -> Vec<&str> {
    result.notes().iter().map(|note| note.kind.as_str()).collect()
}
