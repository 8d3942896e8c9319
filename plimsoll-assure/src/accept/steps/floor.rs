//! Step 1: the floor is in writing.

use std::sync::Arc;

use crate::accept::context::TestContext;
use crate::accept::findings::{Findings, StepResult};

pub(in crate::accept) async fn check(
    context: &Arc<TestContext>,
    found: &mut Findings,
) -> StepResult {
    let snapshot = context.blocking(|context| Ok(context.policy.current()?)).await?;
    let floor = snapshot.class(Some(&context.class.name))?.floor();
    let path = context.policy.path();
    found.note_either(
        floor == context.class.floor(),
        format!("The policy {} sets the floor at {}.", path.display(), floor.tier()),
        "The policy's floor changed while the test was running.",
    );
    Ok(())
}
