//! Policies, the audit log, the acceptance test and the gate.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

mod acceptance;
mod access;
mod broken;
mod classes;
mod firm;
mod gate;
mod links;
mod log;
mod review;
mod side_door;
mod unwalled;

use std::process::ExitCode;

use plimsoll_conformance::Suite;

fn main() -> ExitCode {
    [
        acceptance::add,
        access::add,
        classes::add,
        gate::add,
        links::add,
        log::add,
        review::add,
        side_door::add,
    ]
    .iter()
    .fold(Suite::new(), |s, add| add(s))
    .run()
}
