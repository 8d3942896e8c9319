//! Templates, on each backend that has them. The conformance suite's canaries and limits run in copies too.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

mod apart;
mod fixture;
mod lifecycle;
mod python;

use std::process::ExitCode;

use plimsoll::Plimsoll;
use plimsoll_conformance::Suite;

fn main() -> ExitCode {
    let mut suite = Suite::new();
    for backend in Plimsoll::built_in() {
        suite = [apart::add, lifecycle::add, python::add]
            .iter()
            .fold(suite, |suite, add| add(suite, &backend));
    }
    suite.run()
}
