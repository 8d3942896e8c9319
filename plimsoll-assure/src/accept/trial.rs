//! The test of one class on one backend: the seven steps, in order.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use nix::unistd::{User, geteuid};
use plimsoll_core::internal::{Bounds, lock, oversee, random_id, run_blocking};
use plimsoll_core::{ErrorKind, Runner, Sandbox, Session, Spec, Tier};

use super::canaries::Canaries;
use super::findings::{Attempt, Findings, Obstacle};
use super::witness::{self, Witness};
use super::{probe, steps};
use crate::fingerprint::Fingerprint;
use crate::oversight::{Examiner, Journal};
use crate::policy::Written;
use crate::{Class, Policy, Report, report, storage};

pub(super) struct Trial {
    pub(super) policy: Policy,
    pub(super) journal: Arc<Journal>,
    pub(super) class: Class,
    pub(super) bounds: Bounds,
    pub(super) backend: Arc<Witness>,
    pub(super) tier: Tier,
    /// The digest of the image that the backend shows by default.
    pub(super) declared_image: Option<String>,
    pub(super) runner: Runner,
}

impl Trial {
    /// The error says why this backend cannot serve this class here.
    pub(super) async fn hold(
        policy: &Policy,
        written: &Arc<Written>,
        class: &Class,
        backend: &Arc<dyn Sandbox>,
        address: IpAddr,
    ) -> Result<Report, String> {
        let (own, copy) = (policy.clone(), class.clone());
        let bounds = run_blocking(move || copy.bounds_without_secrets(&own))
            .await
            .map_err(|e| e.to_string())?;
        let (tier, declared) = (backend.tier(), witness::admission(backend, &bounds.spec).await?);
        let declared_image = declared.image().map(Into::into);
        let (journal, backend) = (Journal::with_receipts(written.clone()), Witness::new(backend));
        let examiner = Arc::new(Examiner(policy.clone(), journal.clone()));
        let runner = oversee(Runner::new(Tier::Process).backend(backend.clone()), examiner);
        let (policy, class) = (policy.clone(), class.clone());
        let trial = Trial { policy, journal, class, bounds, backend, tier, declared_image, runner };
        Arc::new(trial).take_steps(address).await
    }

    async fn take_steps(self: &Arc<Self>, address: IpAddr) -> Result<Report, String> {
        let mut report = self.blocking(Trial::blank_report).await.map_err(|why| why.0)?;
        let (before, mut found) = (self.fingerprint().await, Findings::default());
        let attempt = steps::writing::check(self, &mut found).await;
        report.steps.push(found.step(1, attempt));
        let attempt = steps::refusal::check(self, &mut found).await;
        report.steps.push(found.step(2, attempt));

        let session = self.open(self.bounds.spec.clone()).await;
        // Some backends can tell only by launching that this host lacks what they need.
        if let Some(Err(error)) = lock(&self.backend.launches).last()
            && matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Unsupported)
        {
            return Err(error.to_string());
        }
        let plant =
            move |t: &Trial| Canaries::plant(&t.class, &t.journal.written.state_dir, address);
        match (session, self.blocking(plant).await.map(Arc::new)) {
            (Ok(session), Ok(canaries)) => {
                let attempt = steps::sight::check(self, &session, &canaries, &mut found).await;
                report.steps.push(found.step(3, attempt));
                let attempt = steps::reach::check(self, &session, &canaries, &mut found).await;
                report.steps.push(found.step(4, attempt));
                let attempt = steps::record::check(self, &session, &mut found).await;
                let record = found.step(6, attempt);
                let attempt = steps::limits::check(self, session, &canaries, &mut found).await;
                report.steps.extend([found.step(5, attempt), record]);
            }
            (Err(Obstacle(why)), _) | (_, Err(Obstacle(why))) => {
                report.steps.extend((3..=6).map(|n| found.step(n, Err(Obstacle(why.clone())))));
            }
        }
        Ok(steps::pin::keep(self, report, before).await)
    }

    /// A sandbox of this spec, with the probe in it.
    pub(super) async fn open(&self, spec: Spec) -> Attempt<Session> {
        let room = 2 * probe::PROGRAM.len() as u64;
        let spec = self.class.disk.map(|disk| disk.max(room)).into_iter().fold(spec, Spec::disk);
        let session = self.runner.session(spec).await?;
        session.write_program(probe::NAME, probe::PROGRAM).await?;
        Ok(session)
    }

    pub(super) async fn fingerprint(self: &Arc<Self>) -> Attempt<Fingerprint> {
        let declared = self.backend.declare().await?;
        self.blocking(move |t| {
            Ok(Fingerprint::take(&*t.policy.current()?, &t.bounds, &declared, &Default::default())?)
        })
        .await
    }

    pub(super) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Trial) -> Attempt<T> + Send + 'static,
    ) -> Attempt<T> {
        let trial = self.clone();
        run_blocking(move || Ok(work(&trial))).await?
    }

    fn blank_report(&self) -> Attempt<Report> {
        let account = User::from_uid(geteuid()).ok().flatten();
        Ok(Report {
            version: report::VERSION,
            id: random_id()?,
            time: storage::stamp(SystemTime::now()),
            tested_by: account.map_or_else(|| format!("uid {}", geteuid()), |account| account.name),
            host: nix::sys::utsname::uname()?.nodename().to_string_lossy().into(),
            class: self.class.name.clone(),
            floor: self.class.floor().tier(),
            backend: self.backend.name().into(),
            tier: self.tier,
            passed: false,
            steps: Vec::new(),
            fingerprint: Default::default(),
            files: Default::default(),
        })
    }
}
