//! The test of one class on one backend: the seven steps, in order.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use nix::unistd::{User, geteuid};
use plimsoll_core::internal::{lock, oversee, random_id, run_blocking};
use plimsoll_core::{ErrorKind, Runner, Sandbox, Tier};

use super::canaries::Canaries;
use super::context::{OnNode, TestContext};
use super::findings::{Findings, StepError, StepResult};
use super::recording_backend::{self, RecordingBackend};
use super::steps;
use super::way::Way;
use crate::oversight::{Examiner, LogWriter};
use crate::policy::{Class, Policy, PolicySnapshot};
use crate::report::{self, Report};
use crate::storage;

/// Runs the seven steps. The error says why this backend cannot serve this class here.
pub(super) async fn test_backend(
    policy: &Policy,
    snapshot: &Arc<PolicySnapshot>,
    class: &Class,
    backend: &Arc<dyn Sandbox>,
    tier: Tier,
    on_node: Option<OnNode>,
    address: IpAddr,
) -> Result<Report, String> {
    let (owned_policy, owned_class) = (policy.clone(), class.clone());
    let bounds = run_blocking(move || owned_class.bounds_without_secrets(&owned_policy))
        .await
        .map_err(|e| e.to_string())?;
    let declared = recording_backend::admission(backend, &bounds.spec).await?;
    let journal = LogWriter::with_receipts(snapshot.clone());
    let backend = RecordingBackend::new(backend, on_node.as_ref().map(|on| on.node.name.clone()));
    let examiner = Arc::new(Examiner(policy.clone(), journal.clone()));
    let runner = oversee(Runner::new(Tier::Process).backend(backend.clone()), examiner);
    let (policy, class) = (policy.clone(), class.clone());
    let context =
        TestContext { policy, journal, class, bounds, backend, tier, declared, runner, on_node };
    run_steps(&Arc::new(context), address).await
}

async fn run_steps(context: &Arc<TestContext>, address: IpAddr) -> Result<Report, String> {
    let mut report = context.blocking(blank_report).await.map_err(|why| why.0)?;
    let before = context.fingerprint().await;
    let mut found = Findings::default();
    let attempt = steps::floor::check(context, &mut found).await;
    report.steps.push(found.step(1, attempt));
    let attempt = steps::refusal::check(context, &mut found).await;
    report.steps.push(found.step(2, attempt));

    let probe = context.open(context.bounds.spec.clone(), Way::Plain).await;
    // Some backends can tell only by launching that this host lacks what they need. A node that cannot launch has failed.
    if let Some(Err(error)) = lock(&context.backend.launches).last()
        && context.on_node.is_none()
        && matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unsupported)
    {
        return Err(error.to_string());
    }
    let plant =
        move |t: &TestContext| Canaries::plant(&t.class, &t.journal.snapshot.state_dir, address);
    match (probe, context.blocking(plant).await.map(Arc::new)) {
        (Ok(probe), Ok(canaries)) => {
            let [mut seen, mut reached, mut limited] = Default::default();
            let attempt = steps::observe::check(context, &probe, &canaries, &mut seen).await;
            seen.note_if_error(attempt);
            let attempt = steps::reach::check(context, &probe, &canaries, &mut reached).await;
            reached.note_if_error(attempt);
            let ways = Way::offered(&context.class, &context.declared);
            for way in &ways {
                let [own_seen, own_reached] =
                    steps::ways::check(context, &probe, *way, &canaries).await;
                seen.add(way.heading(), own_seen);
                reached.add(way.heading(), own_reached);
            }
            let attempt = steps::record::check(context, &probe, &ways, &mut found).await;
            let record = found.step(6, attempt);
            let attempt =
                steps::limits::check(context, probe, &ways, &canaries, &mut limited).await;
            report.steps.extend([
                seen.step(3, Ok(())),
                reached.step(4, Ok(())),
                limited.step(5, attempt),
                record,
            ]);
        }
        (Err(StepError(why)), _) | (_, Err(StepError(why))) => {
            report.steps.extend((3..=6).map(|n| found.step(n, Err(StepError(why.clone())))));
        }
    }
    Ok(steps::pin::keep(context, report, before).await)
}

fn blank_report(context: &TestContext) -> StepResult<Report> {
    let account = User::from_uid(geteuid()).ok().flatten();
    Ok(Report {
        version: report::VERSION,
        id: random_id()?,
        time: storage::timestamp(SystemTime::now()),
        tested_by: account.map_or_else(|| format!("uid {}", geteuid()), |account| account.name),
        host: nix::sys::utsname::uname()?.nodename().to_string_lossy().into(),
        class: context.class.name.clone(),
        floor: context.class.floor().tier(),
        backend: context.backend.name().into(),
        node: context.on_node.as_ref().map(|on| on.node.name.clone()),
        tier: context.tier,
        passed: false,
        steps: Vec::new(),
        fingerprint: Default::default(),
        files: Default::default(),
    })
}
