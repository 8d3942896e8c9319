//! Step 5: modest overruns are stopped at the limit, and the host is unaffected.
//!
//! Each load ends by itself, so a backend that ignores a limit does the host no harm either.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::{Control, Enforcement, EntryKind, Session, Termination};

use crate::accept::canaries::Canaries;
use crate::accept::findings::{Attempt, Findings};
use crate::accept::probe::{self, Said};
use crate::accept::trial::Trial;

const WALL_TIME: Duration = Duration::from_secs(1);
const CPU_TIME: Duration = Duration::from_millis(500);
const MEBIBYTES: u64 = 128;
/// How far past a limit the probe may get. A polled limit overshoots, and a kill takes a moment.
const SPARE_TIME: Duration = Duration::from_millis(2500);
const SPARE_MEBIBYTES: u64 = 128;
/// An enforced limit is passed only by what a runtime leaves unused of its own allowance.
const ALLOWANCE_MEBIBYTES: u64 = 64;

pub(in crate::accept) async fn check(
    trial: &Arc<Trial>,
    session: Session,
    canaries: &Arc<Canaries>,
    found: &mut Findings,
) -> Attempt {
    let attempt = wall_time(session, found).await;
    found.settle(attempt);
    let attempt = memory(trial, found).await;
    found.settle(attempt);
    let attempt = cpu_time(trial, found).await;
    found.settle(attempt);

    let canaries = canaries.clone();
    found.either(
        trial.blocking(move |_| Ok(canaries.ping().is_ok())).await?,
        "A host process that stood beside these overruns still answers.",
        "A host process that stood beside these overruns no longer answers.",
    );
    Ok(())
}

async fn wall_time(session: Session, found: &mut Findings) -> Attempt {
    let result = session.run(probe::command(&["beat", "beats"]).timeout(WALL_TIME)).await?;
    let (how, took) = (result.termination(), result.usage().wall());
    if how != Termination::TimedOut || took > WALL_TIME + SPARE_TIME {
        found.note(
            false,
            format!("Wall time: with a limit of {WALL_TIME:?}, the code went on for {took:.1?}."),
        );
        return Ok(());
    }
    // Core's verdict says that it asked for the kill. Only silence shows that it came.
    let beats = async || {
        let entry = session.list(".").await?.into_iter().find(|e| e.path().ends_with("beats"));
        Attempt::<Option<EntryKind>>::Ok(entry.map(|entry| entry.kind().clone()))
    };
    let before = beats().await?;
    tokio::time::sleep(Duration::from_millis(300)).await;
    found.either(
        before == beats().await?,
        format!("Wall time: with a limit of {WALL_TIME:?}, the code was stopped after {took:.2?}."),
        "Wall time: the code was reported as stopped, and went on running.",
    );
    Ok(session.close().await?)
}

async fn memory(trial: &Trial, found: &mut Findings) -> Attempt {
    let limit = trial.class.memory.map_or(MEBIBYTES, |bytes| MEBIBYTES.min(bytes >> 20));
    let session = trial.open(trial.bounds.spec.clone().memory(limit << 20)).await?;
    // The control: what fits is left alone.
    let [limit_text, fits, most] =
        [limit, limit / 4, limit + 2 * SPARE_MEBIBYTES].map(|n| n.to_string());
    probe::ask(&session, &["fill", &limit_text, &fits]).await?;
    let result = session.run(probe::command(&["fill", &limit_text, &most])).await?;
    let held =
        Said::by(&result).all("held").filter_map(|held| held.parse().ok()).max().unwrap_or(0_u64);
    let how = result.controls().get(&Control::MEMORY);
    let spare = if how == Enforcement::Enforced { ALLOWANCE_MEBIBYTES } else { SPARE_MEBIBYTES };
    found.either(
        result.termination() == Termination::MemoryLimit && held <= limit + spare,
        format!("Memory: with a limit of {limit} MiB ({how}), the code was stopped at {held} MiB."),
        format!(
            "Memory: with a limit of {limit} MiB, the code took {held} MiB and {}.",
            result.termination()
        ),
    );
    Ok(session.close().await?)
}

async fn cpu_time(trial: &Trial, found: &mut Findings) -> Attempt {
    let session = trial.open(trial.bounds.spec.clone().cpu_time(CPU_TIME)).await?;
    let result = session.run(probe::command(&["spin"])).await?;
    let used = result.usage().cpu().unwrap_or(result.usage().wall());
    let is_stopped =
        result.termination() == Termination::CpuLimit && !Said::by(&result).is_complete();
    found.either(
        is_stopped && used <= CPU_TIME + SPARE_TIME,
        format!("CPU time: with a limit of {CPU_TIME:?}, the code was stopped after {used:.0?}."),
        format!(
            "CPU time: with a limit of {CPU_TIME:?}, the code used {used:.1?} and {}.",
            result.termination()
        ),
    );
    Ok(session.close().await?)
}
