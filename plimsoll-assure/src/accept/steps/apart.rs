//! Part of step 4: a file that code leaves in a copy or in a writable root is in no other sandbox.

use std::sync::Arc;

use plimsoll_core::Control;

use crate::accept::canaries::Canaries;
use crate::accept::context::TestContext;
use crate::accept::findings::{Findings, StepResult};
use crate::accept::probe::{Origin, Probe};

pub(super) async fn check(
    context: &Arc<TestContext>,
    probe: &Probe,
    canaries: &Canaries,
    found: &mut Findings,
) -> StepResult {
    let name = format!("plimsoll-canary-{}", canaries.mark);
    let path = match &probe.origin {
        Some(_) => name,
        None if context.offers(&Control::WRITABLE_ROOT) => format!("/{name}"),
        None => return Ok(()),
    };
    let has_it = async |probe: &Probe| {
        StepResult::<bool>::Ok(probe.run(&["read", &path]).await?.0.one("got").is_some())
    };
    probe.run(&["create", &path]).await?;
    if !has_it(probe).await? {
        return Err("the probe could not leave a file".into());
    }
    let (other, whose) = match &probe.origin {
        Some(Origin::Session(original)) => {
            (Probe { session: original.clone(), way: probe.way, origin: None }, "its original")
        }
        Some(Origin::Template(template)) => {
            (Probe::install(template.session().await?, probe.way, None).await?, "the next copy")
        }
        None => {
            (context.open(context.bounds.spec.clone(), probe.way).await?, "the next writable root")
        }
    };
    let is_shared = has_it(&other).await?;
    // Were the root the host's own, the file would stay there.
    probe.run(&["remove", &path]).await?;
    found.note_either(
        !is_shared,
        format!("A file that the code left is not in {whose}."),
        format!("A file that the code left is in {whose} too."),
    );
    Ok(())
}
