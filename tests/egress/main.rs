//! The allow-list and the broker, against servers that these tests start on loopback.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

mod hosts;
mod server;
mod services;

use std::process::ExitCode;

use plimsoll_conformance::Suite;

fn main() -> ExitCode {
    services::add(hosts::add(Suite::new())).run()
}
