//! The Kubernetes backend, on the real cluster that `lab/run kubernetes` starts.
//!
//! The checks under `alone::` change the cluster, and so must run one at a time.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

mod cluster;
mod downgrade;
mod failures;
mod pods;
mod refusals;

use std::process::ExitCode;
use std::sync::Arc;

use plimsoll_conformance::{Skip, Suite};

fn main() -> ExitCode {
    let mut suite = Suite::new();
    // It must never reach for a cluster of the developer's own.
    if std::env::var_os("LAB_ADMIN").is_none() {
        let skip = async || Err(Skip("it needs the cluster of `lab/run kubernetes`".into()));
        return suite.check_anywhere("kubernetes".into(), skip).run();
    }
    if std::env::var_os(failures::CALLER).is_some() {
        failures::be_the_caller();
    }
    for (runtime, backend) in [("runc", cluster::runc()), ("gvisor", cluster::gvisor())] {
        suite = suite.conformance(&format!("suite::{runtime}"), Arc::new(backend.clone()), &[]);
        suite = pods::add(suite, runtime, backend);
    }
    failures::add(downgrade::add(refusals::add(suite))).run()
}
