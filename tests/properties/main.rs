//! What must hold for any input, tried on many. The seeds are fixed, so a failure repeats.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

mod floors;
mod paths;
mod races;
mod views;

use std::process::ExitCode;
use std::sync::Arc;

use floors::*;
use paths::*;
use plimsoll::{Plimsoll, ProcessSandbox, Sandbox, Tier};
use plimsoll_conformance::{Suite, checks};
use races::*;
use views::*;

fn main() -> ExitCode {
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    let suite = Suite::new().check_anywhere(
        "properties::no_mix_runs_below_the_floor".into(),
        no_mix_runs_below_the_floor,
    );
    let suite = checks!(suite, "races", process;
        collecting_follows_no_link_that_is_swapped_in,
        copying_follows_no_link_that_is_swapped_in,
        copying_does_not_wait_for_a_fifo_that_is_swapped_in,
    );
    let add = |suite: Suite, backend: Arc<dyn Sandbox>| checks!(suite, backend.name(), backend; no_name_leaves_the_working_folder, the_deepest_rule_decides_each_path);
    Plimsoll::built_in()
        .into_iter()
        .filter(|backend| backend.tier() < Tier::Vm)
        .fold(suite, add)
        .run()
}
