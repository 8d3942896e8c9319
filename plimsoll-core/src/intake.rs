//! One request for a sandbox, from its spec to an open session.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use crate::admission::Resolved;
use crate::internal::run_blocking;
use crate::observer::Observers;
use crate::pool::Shelf;
use crate::{Command, Error, Result, Runner, Session, Spec, selection};

pub(crate) struct Intake<'a> {
    runner: &'a Runner,
    /// With the floor that is in force.
    spec: Spec,
    shelf: Option<Arc<Shelf>>,
    pub(crate) observers: Observers,
}

/// A request that has its share of the capacity, and whose paths have been looked up.
pub(crate) struct Entered {
    pub(crate) spec: Resolved,
    pub(crate) place: OwnedSemaphorePermit,
}

impl Intake<'_> {
    pub(crate) async fn begin(runner: &Runner, spec: Spec) -> Result<Intake<'_>> {
        let (shelf, mut spec) = (runner.shelves.find(&spec), spec.floor(runner.floor.clone()));
        let mut observers = Observers { listed: runner.observers.clone(), case: None };
        if let Some(overseer) = runner.overseer.clone() {
            let class = spec.class.clone();
            let case = run_blocking(move || Ok(overseer.open_audit(class.as_deref()))).await?;
            if let Ok(Some(bounds)) = case.bounds() {
                spec = spec.floor(bounds.spec.floor.clone());
            }
            observers.case = Some(case);
        }
        Ok(Intake { runner, spec, shelf, observers })
    }

    /// Relative hidden paths also start from where the sandbox's one command does.
    pub(crate) fn start_in_folder_of(&mut self, command: &Command) {
        let start = command.get_cwd().zip(self.spec.defaults.cwd.as_ref());
        let start = start.map(|(own, usual)| usual.join(own));
        self.spec.command_cwd = start.or_else(|| command.cwd.clone());
    }

    /// Validates the spec, holds it to its class, and looks its paths up.
    pub(crate) async fn resolve(&self) -> Result<Resolved> {
        let (spec, case) = (self.spec.clone(), self.observers.case.clone());
        if case.is_none()
            && spec.grants.is_empty()
            && spec.withheld.is_empty()
            && spec.python.is_none()
        {
            return Resolved::new(spec);
        }
        let resolved = run_blocking(move || {
            match case.as_ref().map(|case| case.bounds()).transpose()?.flatten() {
                Some(bounds) => bounds.confine(spec),
                None => Resolved::new(spec),
            }
        });
        resolved.await.map_err(Error::nothing_ran)
    }

    /// Paths are looked up only after the wait, so that what is launched is what is there now.
    pub(crate) async fn enter(&self) -> Result<Entered> {
        let place = self.runner.capacity.enter().await?;
        Ok(Entered { place, spec: self.resolve().await? })
    }

    /// Takes a sandbox from the spec's pool, or else launches one.
    pub(crate) async fn open(&self, entered: Entered) -> Result<Session> {
        let (spec, case) = (&entered.spec, self.observers.case.as_ref());
        let (launched, ticket) = match async { self.shelf.as_ref()?.take(spec, case).await }.await {
            Some((launched, ticket)) => (launched, Some(ticket)),
            None => (selection::launch(&self.runner.backends, spec, case).await?, None),
        };
        Ok(Session::new(launched, entered, &self.observers, &self.runner.removals, ticket))
    }

    /// Reports the outcome if it is an error, and gives it back.
    pub(crate) async fn conclude<T>(&self, outcome: Result<T>) -> Result<T> {
        self.observers.hear(&self.spec.floor, self.spec.class.as_deref(), outcome).await
    }
}
