//! One sandbox that waits, and whether it is still what a launch would give.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::time::Instant;

use super::PoolConfig;
use crate::admission::{Launched, Resolved};
use crate::cells::Interpreter;
use crate::grant::Stamp;
use crate::intake::Intake;
use crate::internal::{SandboxAudit, run_blocking};
use crate::{Boundary, Control, Enforcement, Error, ErrorKind, Result, Runner, Spec, selection};

pub(crate) struct Ready {
    pub(super) launched: Launched,
    spec: Resolved,
    /// Of the files that its backend declared.
    stamps: Vec<Stamp>,
    pub(super) memory: u64,
    since: Instant,
}

impl Ready {
    /// The spec is resolved anew each time, since the policy and the host's paths may have changed.
    pub(super) async fn make(runner: &Runner, spec: &Spec, config: &PoolConfig) -> Result<Ready> {
        let intake = Intake::begin(runner, spec.clone()).await?;
        let spec = intake.resolve().await?;
        let mut launched =
            selection::launch(&runner.backends, &spec, intake.observers.case.as_ref()).await?;
        let prepared = async {
            let is_live = launched.instance.boundary().controls().get(&Control::LIVE_GRANTS)
                != Enforcement::Absent;
            if spec.has_grants() && !is_live {
                let name = launched.backend.name();
                let why = format!(
                    "the {name} backend copies grants at launch, so a pool would show old files"
                );
                return Err(Error::new(ErrorKind::Unsupported, why));
            }
            for (language, modules) in &config.interpreters {
                let started = Interpreter::warm(&*launched.instance, *language, &spec, modules);
                launched.interpreters[*language as usize] = Some(started.await?);
            }
            let memory = launched.instance.park().await.unwrap_or(spec.limits.memory());
            Ok((memory, stamps(&launched.declared).await?))
        };
        match prepared.await {
            Ok((memory, stamps)) => {
                Ok(Ready { launched, spec, stamps, memory, since: Instant::now() })
            }
            Err(error) => {
                intake.observers.closed(launched.instance.close().await);
                Err(error.nothing_ran())
            }
        }
    }

    /// Its view of the host's programs is as old as it is.
    pub(super) fn is_too_old(&self) -> bool {
        self.since.elapsed().as_secs() > 600
    }

    /// Passes the checks of a launch again, but for the launch itself, and starts its clocks.
    pub(super) async fn revive(
        &self,
        spec: &Resolved,
        case: Option<&Arc<dyn SandboxAudit>>,
    ) -> bool {
        let Launched { backend, declared, instance, interpreters } = &self.launched;
        !self.is_too_old()
            && self.spec.is_same_sandbox(spec)
            && spec.admit(backend, case).await.is_ok_and(|today| today == *declared)
            && stamps(declared).await.is_ok_and(|today| today == self.stamps)
            && interpreters.iter().flatten().all(Interpreter::is_alive)
            && instance.unpark().await
    }
}

async fn stamps(declared: &Boundary) -> Result<Vec<Stamp>> {
    let tops: Vec<PathBuf> = declared.files().values().cloned().collect();
    if tops.is_empty() {
        return Ok(Vec::new());
    }
    run_blocking(move || {
        let inside =
            tops.iter().flat_map(std::fs::read_dir).flatten().flatten().map(|entry| entry.path());
        let all = inside.chain(tops.iter().cloned());
        Ok(all.flat_map(|path| path.metadata()).map(|found| Stamp::of_content(&found)).collect())
    })
    .await
}
