use std::sync::Arc;

use super::policy::{Crossing, SandboxAudit};
use crate::error::{Error, Result};
use crate::isolation::Floor;
use crate::os::run_blocking;
use crate::outcome::ExecutionResult;
use crate::resolve::Bounds;

/// Hears of every result and every refusal, for logs and metrics.
///
/// Its methods are called on the caller's executor, so they should not block for long.
pub trait Observer: Send + Sync {
    /// A command ended. One that was dropped before its end is reported as cancelled.
    fn finished(&self, _result: &ExecutionResult) {}

    /// A request or a command got an error instead of a result.
    fn refused(&self, _refusal: &Refusal<'_>) {}

    /// A sandbox that no caller was waiting for could not be removed. The next launch tries again.
    fn teardown_failed(&self, _error: &Error) {}
}

/// A request that gave no result.
#[derive(Debug)]
#[non_exhaustive]
pub struct Refusal<'a> {
    /// The floor in force.
    pub floor: &'a Floor,
    /// The class of workload, if the request named one.
    pub class: Option<&'a str>,
    /// What the caller was told.
    pub error: &'a Error,
}

/// All who hear about one sandbox: `tracing`, each observer, and the policy.
#[derive(Clone)]
pub(crate) struct Observers {
    pub(crate) listed: Vec<Arc<dyn Observer>>,
    pub(crate) audit: Option<Arc<dyn SandboxAudit>>,
}

impl Observers {
    /// What the sandbox's class allows, under a policy.
    pub(crate) fn bounds(&self) -> Result<Option<&Bounds>> {
        Ok(self.audit.as_ref().map(|audit| audit.bounds()).transpose()?.flatten())
    }

    /// Gives the policy its last word on `crossing`, and has it logged.
    pub(crate) async fn cross(&self, crossing: Crossing) -> Result<()> {
        let Some(audit) = self.audit.clone() else { return Ok(()) };
        run_blocking(move || audit.cross(&crossing)).await.map_err(Error::nothing_ran)
    }

    pub(crate) fn finished(&self, result: &ExecutionResult) {
        tracing::info!(
            id = result.id(),
            tier = %result.tier(),
            floor = %result.floor().tier(),
            backend = result.backend(),
            termination = %result.termination(),
            "finished"
        );
        self.listed.iter().for_each(|observer| observer.finished(result));
    }

    /// Reports a failure to close a sandbox, where no caller can be given that error.
    pub(crate) fn closed(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            tracing::warn!(reason = ?error.to_string(), "could not remove a sandbox");
            self.listed.iter().for_each(|observer| observer.teardown_failed(&error));
        }
    }

    /// Reports the outcome if it is an error, and gives it back.
    pub(crate) async fn report<T>(
        &self,
        floor: &Floor,
        class: Option<&str>,
        outcome: Result<T>,
    ) -> Result<T> {
        let mut error = match outcome {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        if let Some(audit) = self.audit.clone() {
            let (floor, told) = (floor.clone(), error.clone());
            match run_blocking(move || audit.refused(&floor, &told)).await {
                Err(unlogged) if unlogged.kind() != error.kind() => error = error.also(&unlogged),
                _ => {}
            }
        }
        tracing::warn!(
            floor = %floor.tier(),
            kind = ?error.kind(),
            may_have_run = error.may_have_run(),
            reason = ?error.to_string(),
            "refused"
        );
        let refusal = Refusal { floor, class, error: &error };
        self.listed.iter().for_each(|observer| observer.refused(&refusal));
        Err(error)
    }
}
