//! Step 5: modest overruns are stopped at the limit, and the host is unaffected.
//!
//! Each load ends by itself, so a backend that ignores a limit does the host no harm either.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::{Control, Enforcement, EntryKind, Session, Termination};

use crate::accept::canaries::Canaries;
use crate::accept::context::TestContext;
use crate::accept::findings::{Findings, StepError, StepResult};
use crate::accept::probe::{self, Probe, ProbeOutput};
use crate::accept::way::Way;

const WALL_TIME: Duration = Duration::from_secs(1);
const CPU_TIME: Duration = Duration::from_millis(500);
/// Copying the probe in counts against the limit, and a slow host can use up the first one on that.
const LONGER_CPU_TIME: Duration = Duration::from_secs(2);
const MEBIBYTES: u64 = 128;
/// How far past a limit the probe may get. A polled limit overshoots, and a kill takes a moment.
const SPARE_TIME: Duration = Duration::from_millis(2500);
const SPARE_MEBIBYTES: u64 = 128;
/// An enforced limit is passed only by what a runtime leaves unused of its own allowance.
const ALLOWANCE_MEBIBYTES: u64 = 64;

pub(in crate::accept) async fn check(
    context: &Arc<TestContext>,
    probe: Probe,
    ways: &[Way],
    canaries: &Arc<Canaries>,
    found: &mut Findings,
) -> StepResult {
    let attempt = wall_time(&probe.session, found).await;
    found.note_if_error(attempt);
    let attempt = memory(context, Way::Plain, found).await;
    found.note_if_error(attempt);
    // The other ways use the plain sandbox.
    for way in ways.iter().filter(|way| way.has_own_sandbox()) {
        let mut own = Findings::default();
        let attempt = memory(context, *way, &mut own).await;
        own.note_if_error(attempt);
        if *way == Way::Root {
            let attempt = async {
                let root = context.open(context.bounds.spec.clone(), Way::Root).await?;
                wall_time(&root.session, &mut own).await?;
                cpu_time(context, Way::Root, &mut own).await
            };
            let attempt = attempt.await;
            own.note_if_error(attempt);
        }
        found.add(way.heading(), own);
    }
    let attempt = cpu_time(context, Way::Plain, found).await;
    found.note_if_error(attempt);

    let canaries = canaries.clone();
    found.note_either(
        context.blocking(move |_| Ok(canaries.ping().is_ok())).await?,
        "A host process that stood beside these overruns still answers.",
        "A host process that stood beside these overruns no longer answers.",
    );
    Ok(())
}

async fn wall_time(session: &Session, found: &mut Findings) -> StepResult {
    let result =
        session.run(probe::command(Way::Plain, &["beat", "beats"]).timeout(WALL_TIME)).await?;
    let how = result.termination();
    let took = result.usage().wall();
    if how != Termination::TimedOut || took > WALL_TIME + SPARE_TIME {
        found.note(
            false,
            format!("Wall time: with a limit of {WALL_TIME:?}, the code went on for {took:.1?}."),
        );
        return Ok(());
    }
    // `TimedOut` only says that core asked for the kill. The heartbeat file shows whether the code stopped.
    let beats = async || {
        let entry = session.list(".").await?.into_iter().find(|e| e.path().ends_with("beats"));
        StepResult::<Option<EntryKind>>::Ok(entry.map(|entry| entry.kind().clone()))
    };
    let before = beats().await?;
    tokio::time::sleep(Duration::from_millis(300)).await;
    found.note_either(
        before == beats().await?,
        format!("Wall time: with a limit of {WALL_TIME:?}, the code was stopped after {took:.2?}."),
        "Wall time: the code was reported as stopped, and went on running.",
    );
    Ok(session.close().await?)
}

async fn memory(context: &TestContext, way: Way, found: &mut Findings) -> StepResult {
    let limit = context.class.memory.map_or(MEBIBYTES, |bytes| MEBIBYTES.min(bytes >> 20));
    let probe = context.open(context.bounds.spec.clone().memory(limit << 20), way).await?;
    // The control: what fits is left alone.
    let [limit_text, fits, most] =
        [limit, limit / 4, limit + 2 * SPARE_MEBIBYTES].map(|n| n.to_string());
    probe.run(&["fill", &limit_text, &fits]).await?;
    let result = probe.session.run(probe::command(way, &["fill", &limit_text, &most])).await?;
    let held = ProbeOutput::of(&result)
        .all("held")
        .filter_map(|held| held.parse().ok())
        .max()
        .unwrap_or(0_u64);
    let how = result.controls().get(&Control::MEMORY);
    let spare = if how == Enforcement::Enforced { ALLOWANCE_MEBIBYTES } else { SPARE_MEBIBYTES };
    found.note_either(
        result.termination() == Termination::MemoryLimit && held <= limit + spare,
        format!("Memory: with a limit of {limit} MiB ({how}), the code was stopped at {held} MiB."),
        format!(
            "Memory: with a limit of {limit} MiB, the code took {held} MiB and {}.",
            result.termination()
        ),
    );
    Ok(probe.session.close().await?)
}

async fn cpu_time(context: &TestContext, way: Way, found: &mut Findings) -> StepResult {
    let Err(StepError(why)) = spin(context, way, CPU_TIME, found).await else { return Ok(()) };
    found.note(
        true,
        format!("CPU time: {CPU_TIME:?} gave no verdict, so a longer limit is tried: {why}"),
    );
    spin(context, way, LONGER_CPU_TIME, found).await
}

async fn spin(
    context: &TestContext,
    way: Way,
    limit: Duration,
    found: &mut Findings,
) -> StepResult {
    let session = context.open(context.bounds.spec.clone().cpu_time(limit), way).await?.session;
    let result = session.run(probe::command(way, &["spin"])).await?;
    let used = result.usage().cpu().unwrap_or(result.usage().wall());
    let is_stopped =
        result.termination() == Termination::CpuLimit && !ProbeOutput::of(&result).is_complete();
    found.note_either(
        is_stopped && used <= limit + SPARE_TIME,
        format!("CPU time: with a limit of {limit:?}, the code was stopped after {used:.0?}."),
        format!(
            "CPU time: with a limit of {limit:?}, the code used {used:.1?} and {}.",
            result.termination()
        ),
    );
    Ok(session.close().await?)
}
