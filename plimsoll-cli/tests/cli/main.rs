//! The `plimsoll` command, used as a shell would use it.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

mod assurance;
mod exams;
mod mcp;
mod mcp_work;
mod own_folders;
mod publish;
mod run;
mod shell;
mod stopped;
mod tmux;
mod wrapper;

use std::process::ExitCode;

use plimsoll_conformance::Suite;

fn main() -> ExitCode {
    [
        run::add,
        wrapper::add,
        stopped::add,
        own_folders::add,
        assurance::add,
        exams::add,
        mcp::add,
        mcp_work::add,
        publish::add,
        tmux::add,
    ]
    .iter()
    .fold(Suite::new().serial(), |suite, add| add(suite))
    .run()
}
