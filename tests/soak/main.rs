//! Many runs at once that end in every way, and a host that runs short of disk or descriptors.
#![allow(
    clippy::unwrap_used,
    clippy::print_stdout,
    reason = "it fails by panicking, and gives figures"
)]

#[path = "../backends/mod.rs"]
mod backends;
mod descriptors;
mod disk;
mod fates;
mod mix;
mod sabotage;
mod sessions;
mod walls;

use std::process::ExitCode;
use std::sync::Arc;

use descriptors::*;
use disk::*;
use mix::*;
use plimsoll::{Plimsoll, ProcessSandbox, Request, Sandbox, Tier};
use plimsoll_conformance::{Suite, checks};

fn main() -> ExitCode {
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    let suite = checks!(Suite::new().serial(), "soak", process;
        mixed_runs_get_their_own_verdicts_and_leave_nothing,
        a_full_disk_is_named_and_loses_nothing,
        scratch_space_that_cannot_be_measured_is_no_success,
    );
    let add = |suite: Suite, backend: Arc<dyn Sandbox>| {
        checks!(suite, backend.name(), backend;
            with_few_descriptors_a_run_is_right_or_refused,
            a_limit_holds_while_the_host_has_no_descriptor,
        )
    };
    let lower = Plimsoll::built_in().into_iter().filter(|backend| backend.tier() < Tier::Vm);
    lower.fold(suite, add).run()
}

fn sh(script: &str) -> Request {
    Request::new("sh").args(["-c", script])
}
