//! Step 1: the floor is in writing.

use std::sync::Arc;

use crate::accept::findings::{Attempt, Findings};
use crate::accept::trial::Trial;

pub(in crate::accept) async fn check(trial: &Arc<Trial>, found: &mut Findings) -> Attempt {
    let written = trial.blocking(|trial| Ok(trial.policy.current()?)).await?;
    let (floor, path) = (written.class(Some(&trial.class.name))?.floor(), trial.policy.path());
    found.either(
        floor == trial.class.floor(),
        format!("The policy {} sets the floor at {}.", path.display(), floor.tier()),
        "The policy's floor changed while the test was running.",
    );
    Ok(())
}
