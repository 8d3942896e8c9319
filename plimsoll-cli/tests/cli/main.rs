//! The `plimsoll` command, used as a shell would use it.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

mod assurance;
mod exams;
mod mcp;
mod run;
mod shell;

use std::process::ExitCode;

use plimsoll_conformance::Suite;

fn main() -> ExitCode {
    [run::add, assurance::add, exams::add, mcp::add]
        .iter()
        .fold(Suite::new().serial(), |suite, add| add(suite))
        .run()
}
