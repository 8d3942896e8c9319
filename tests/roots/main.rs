//! Writable roots, users, saved images and snapshots, on each backend that has them.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

mod base;
mod policy;
mod saving;
mod snapshots;
mod users;

use std::process::ExitCode;

use plimsoll::{Plimsoll, Tier};
use plimsoll_conformance::Suite;

fn main() -> ExitCode {
    let mut suite = Suite::new();
    for backend in Plimsoll::built_in() {
        suite = snapshots::add(suite, &backend);
        if backend.tier() > Tier::Process {
            suite = [users::add, saving::add, policy::add]
                .iter()
                .fold(suite, |suite, add| add(suite, &backend));
        }
    }
    suite.run()
}
