//! Step 7: the dated report is kept, with a fingerprint of what was tested.

use std::sync::Arc;

use crate::accept::context::TestContext;
use crate::accept::findings::{Findings, StepError, StepResult};
use crate::audit::Event;
use crate::fingerprint::{Fingerprint, label};
use crate::report::Report;
use crate::{digest, storage};

pub(in crate::accept) async fn keep(
    context: &Arc<TestContext>,
    mut report: Report,
    before: StepResult<Fingerprint>,
) -> Report {
    let mut found = Findings::default();
    let attempt = context.fingerprint().await.and_then(|after| {
        let names: Vec<_> = after.parts.keys().map(|name| label(name)).collect();
        match after.changes(&before?.parts) {
            None => found.note(true, format!("It holds for {}.", names.join(", "))),
            Some(changes) => found.note(false, format!("While the test was running, {changes}.")),
        }
        (report.fingerprint, report.files) = (after.parts, after.files);
        Ok(())
    });
    if let Some(on) = &context.on_node {
        found.note(true, &on.administrators);
    }
    let path = report.dated_path(&context.journal.snapshot.state_dir);
    let mut pinned = found.step(7, attempt);
    let conclude = |report: &Report, last| {
        let mut whole = report.clone();
        whole.steps.push(last);
        whole.passed = whole.steps.iter().all(|step| step.passed);
        whole
    };

    let mut hoped = pinned.clone();
    found.note(true, format!("The report is kept as {}.", path.display()));
    hoped.findings.extend(found.step(7, Ok(())).findings);
    let kept = conclude(&report, hoped);
    let copy = kept.clone();
    let Err(StepError(why)) = context.blocking(move |context| save(context, &copy)).await else {
        return kept;
    };

    found.note(false, format!("The report cannot be kept: {why}"));
    pinned.findings.extend(found.step(7, Ok(())).findings);
    pinned.passed = false;
    conclude(&report, pinned)
}

/// The gate's copy is written last, so the gate never opens on a report that is not on record.
fn save(context: &TestContext, report: &Report) -> StepResult {
    let state_dir = &context.journal.snapshot.state_dir;
    let latest = report.subject().latest_path(state_dir);
    let dated = report.dated_path(state_dir);
    let json = serde_json::to_vec_pretty(report)?;
    let Report { id, class, backend, passed, .. } = report;
    let write =
        |path| storage::replace(path, &json).map_err(|e| format!("cannot write {path:?}: {e}"));
    let node = report.node.as_deref();
    let event =
        Event::Acceptance { id, class, backend, node, passed: *passed, report: digest::of(&json) };
    let saved = (context.journal.append(&event, true).map_err(|error| error.to_string()))
        .and_then(|()| write(&dated))
        .and_then(|()| write(&latest));
    // An earlier pass must not outlive a test that failed. Where it cannot be removed, the error stands.
    Ok(saved.inspect_err(|_| drop(std::fs::remove_file(&latest)))?)
}
