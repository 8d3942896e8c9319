//! Step 2: a floor above the deployment runs nothing, and the refusal is clear and logged.

use std::sync::Arc;

use plimsoll_core::internal::lock;
use plimsoll_core::{Control, ErrorKind, Floor, Request, Tier};

use crate::accept::context::TestContext;
use crate::accept::findings::{Findings, StepResult};
use crate::accept::probe;
use crate::accept::way::Way;
use crate::audit::Line;

/// No tier is above `vm`, so there the floor demands a control that no backend has.
const LACKING: Control = Control::new("acceptance_test_only");

pub(in crate::accept) async fn check(
    context: &Arc<TestContext>,
    found: &mut Findings,
) -> StepResult {
    let (floor, word, asked) = match Tier::ALL.into_iter().find(|tier| *tier > context.tier) {
        Some(above) => (Floor::from(above), above.to_string(), format!("the {above} floor")),
        None => {
            let floor = Floor::from(context.tier).enforced(LACKING);
            (floor, LACKING.to_string(), "a control that the backend lacks".into())
        }
    };
    let spec = context.bounds.spec.clone().floor(floor.clone());
    let outcome =
        context.runner.run(Request::from_parts(spec, probe::command(Way::Plain, &[]))).await;
    let was_launched = !std::mem::take(&mut *lock(&context.backend.launches)).is_empty();
    let (Err(error), false) = (outcome, was_launched) else {
        found.note(false, format!("A request for {asked} was given a sandbox."));
        return Ok(());
    };
    found.note_either(
        error.kind() == ErrorKind::FloorNotMet
            && !error.may_have_run()
            && error.to_string().contains(&word),
        format!("A request for {asked} was refused with that reason, and no sandbox was started."),
        format!("A request for {asked} failed without a clear refusal: {error}"),
    );

    let lines = context.blocking(|context| Ok(context.journal.read_back())).await?;
    let mut lines = lines.iter().filter_map(|bytes| Line::open(bytes).ok());
    found.note_either(
        lines.any(|line| line.event == "refusal" && line.floor == Some(floor.tier())),
        "The refusal is in the audit log.",
        format!("The refusal is not in the audit log: {error}"),
    );
    Ok(())
}
