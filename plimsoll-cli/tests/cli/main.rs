//! The `plimsoll` command, used as a shell would use it.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

mod assurance;
mod exams;
mod explain;
mod hosts;
mod mcp;
mod mcp_coding;
mod mcp_work;
mod own_folders;
mod project;
mod publish;
mod run;
mod shell;
mod stopped;
mod tmux;
mod toolchains;
mod wrapper;

use std::process::ExitCode;

use plimsoll_conformance::Suite;

fn main() -> ExitCode {
    [
        run::add,
        wrapper::add,
        stopped::add,
        own_folders::add,
        hosts::add,
        assurance::add,
        exams::add,
        mcp::add,
        mcp_work::add,
        mcp_coding::add,
        explain::add,
        project::add,
        toolchains::add,
        publish::add,
        tmux::add,
    ]
    .iter()
    .fold(Suite::new().serial(), |suite, add| add(suite))
    .run()
}
