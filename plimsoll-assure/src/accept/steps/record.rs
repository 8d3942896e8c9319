//! Step 6: the record says what it ran behind, and a lowered tier is rejected downstream.

use std::sync::Arc;

use plimsoll_core::Tier;
use plimsoll_core::internal::clip;

use crate::accept::context::TestContext;
use crate::accept::findings::{Findings, StepResult};
use crate::accept::probe::Probe;
use crate::accept::way::Way;
use crate::audit::{Line, Verifier};

pub(in crate::accept) async fn check(
    context: &Arc<TestContext>,
    plain: &Probe,
    ways: &[Way],
    found: &mut Findings,
) -> StepResult {
    one_run(context, plain, found).await?;
    if !ways.contains(&Way::Root) {
        return Ok(());
    }
    let mut own = Findings::default();
    let attempt = async {
        let root = context.open(context.bounds.spec.clone(), Way::Root).await?;
        one_run(context, &root, &mut own).await
    };
    let attempt = attempt.await;
    own.note_if_error(attempt);
    found.add(Way::Root.heading(), own);
    Ok(())
}

async fn one_run(context: &Arc<TestContext>, probe: &Probe, found: &mut Findings) -> StepResult {
    let (_, result) = probe.run(&["fill", "0", "0"]).await?;
    let tier = result.tier();
    let floor = context.class.floor().tier();
    let lines = context.blocking(|context| Ok(context.journal.read_back())).await?;
    let is_its = |line: &Line| line.event == "run" && line.id.as_deref() == Some(result.id());
    let logged =
        lines.iter().find_map(|bytes| Some((Line::open(bytes).ok().filter(is_its)?, bytes)));
    let (line, bytes) = logged.ok_or("the run is not in the audit log")?;

    let version = result.runtime_version();
    found.note_either(
        !version.trim().is_empty()
            && result.floor().tier() == floor
            && (line.tier, line.floor, line.runtime_version.as_deref()) == (Some(tier), Some(floor), Some(version)),
        format!("The result and the log give the tier ({tier}), the floor ({floor}) and the runtime ({}).", clip(version, 200)),
        "The result or the log lacks the tier, the floor or the runtime's version.",
    );

    let lower = Tier::ALL.into_iter().rfind(|lower| *lower < tier).map_or("none", Tier::as_str);
    let lowered = |json: &str| {
        json.replacen(&format!(r#""tier":"{tier}""#), &format!(r#""tier":"{lower}""#), 1)
    };
    let saved = serde_json::to_string(&result)?;
    let verifier = Verifier::new(tier);
    found.note_either(
        verifier.check(saved.as_bytes()).is_ok()
            && verifier.check(lowered(&saved).as_bytes()).is_err()
            && Line::open(lowered(str::from_utf8(bytes)?).as_bytes()).is_err(),
        format!(
            "A check downstream takes the record, and rejects it with its tier lowered to {lower}."
        ),
        "A check downstream does not tell the record from one with a lowered tier.",
    );
    Ok(())
}
