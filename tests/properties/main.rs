//! What must hold for any input, tried on many. The seeds are fixed, so a failure repeats.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

mod floors;
mod paths;

use std::process::ExitCode;
use std::sync::Arc;

use floors::*;
use paths::*;
use plimsoll::{Plimsoll, ProcessSandbox, Sandbox, Tier};
use plimsoll_conformance::{Suite, checks};

fn main() -> ExitCode {
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    let suite = checks!(Suite::new(), "properties", process; no_mix_runs_below_the_floor);
    let add = |suite: Suite, backend: Arc<dyn Sandbox>| checks!(suite, backend.name(), backend; no_name_leaves_the_working_folder);
    Plimsoll::built_in()
        .into_iter()
        .filter(|backend| backend.tier() < Tier::Vm)
        .fold(suite, add)
        .run()
}
