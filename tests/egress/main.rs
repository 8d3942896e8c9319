//! The allow-list and the broker, against servers that these tests start on loopback.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

mod connections;
mod host_settings;
mod hosts;
mod replies;
mod server;
mod services;

use std::process::ExitCode;

use plimsoll_conformance::Suite;

fn main() -> ExitCode {
    if host_settings::serve_as_host() {
        return ExitCode::SUCCESS;
    }
    let groups = [hosts::add, services::add, replies::add, connections::add, host_settings::add];
    groups.into_iter().fold(Suite::new(), |suite, add| add(suite)).run()
}
