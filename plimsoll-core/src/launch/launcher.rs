//! One request for a sandbox, from its spec to a wall that has passed both floor checks.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::capacity::Capacity;
use super::floor_checks::Launched;
use super::populate::populated;
use super::selection::launch_on_first;
use super::template::TemplateSource;
use crate::backend::sandbox::Sandbox;
use crate::error::{Error, Result};
use crate::hooks::{Observer, Observers, PolicyHook};
use crate::isolation::{Control, Floor};
use crate::os::run_blocking;
use crate::request::{Command, Spec, validate_labels};
use crate::resolve::{KnownLinks, Resolved};

/// What every launch of one runner, and of its pools, goes by.
#[derive(Clone)]
pub(crate) struct Launcher {
    pub(crate) floor: Floor,
    pub(crate) backends: Vec<Arc<dyn Sandbox>>,
    pub(crate) observers: Vec<Arc<dyn Observer>>,
    pub(crate) policy: Option<Arc<dyn PolicyHook>>,
    pub(crate) capacity: Arc<Capacity>,
    pub(crate) known_links: Arc<KnownLinks>,
    /// If each of its sandboxes is a copy of a template.
    pub(crate) template: Option<Arc<TemplateSource>>,
}

/// A request that is on its way to a sandbox.
pub(crate) struct PendingLaunch<'a> {
    launcher: &'a Launcher,
    /// Its floor is the highest of its own, the runner's and its class's.
    spec: Spec,
    pub(crate) observers: Observers,
}

/// A request that has its share of the capacity, and whose paths have been looked up.
pub(crate) struct Reserved {
    pub(crate) spec: Resolved,
    pub(crate) permit: OwnedSemaphorePermit,
}

impl Launcher {
    /// Works out the floor that is in force for `spec`.
    pub(crate) async fn begin(&self, spec: Spec) -> Result<PendingLaunch<'_>> {
        let mut spec = spec.floor(self.floor.clone());
        let mut observers = Observers { listed: self.observers.clone(), audit: None };
        if let Some(policy) = self.policy.clone() {
            let class = spec.class.clone();
            // Bad ones are refused in `resolve`, and must not reach the log with that refusal.
            let labels =
                validate_labels(&spec.labels).map(|()| spec.labels.clone()).unwrap_or_default();
            let audit =
                run_blocking(move || Ok(policy.open_audit(class.as_deref(), labels))).await?;
            // An error here comes again from `resolve`, where it can be logged as a refusal.
            if let Ok(Some(bounds)) = audit.bounds() {
                spec = spec.floor(bounds.spec.floor.clone());
            }
            observers.audit = Some(audit);
        }
        Ok(PendingLaunch { launcher: self, spec, observers })
    }
}

impl PendingLaunch<'_> {
    /// Relative hidden paths also start from where the sandbox's one command does.
    pub(crate) fn start_in_folder_of(&mut self, command: &Command) {
        self.spec.command_cwd = match (&self.spec.defaults.cwd, command.get_cwd()) {
            (Some(usual), Some(own)) => Some(usual.join(own)),
            (_, own) => own.map(Into::into),
        };
    }

    /// Validates the spec, holds it to its class, and looks its paths up.
    pub(crate) async fn resolve(&self) -> Result<Resolved> {
        let mut resolved = self.look_up().await?;
        if let Some(template) = &self.launcher.template {
            self.observers
                .bounds()?
                .map_or(Ok(()), |bounds| bounds.allow_control(&Control::TEMPLATES))?;
            resolved.copy_template(template.imports.clone());
        }
        Ok(resolved)
    }

    async fn look_up(&self) -> Result<Resolved> {
        let spec = self.spec.clone();
        let audit = self.observers.audit.clone();
        if audit.is_none() && !spec.names_paths() {
            return Resolved::new(spec);
        }
        let known_links = self.launcher.known_links.clone();
        let resolved = run_blocking(move || {
            let resolved = match audit.as_ref().map(|audit| audit.bounds()).transpose()?.flatten() {
                Some(bounds) => bounds.confine(spec),
                None => Resolved::new(spec),
            }?;
            known_links.check(&resolved.grants).map(|()| resolved)
        });
        resolved.await.map_err(Error::nothing_ran)
    }

    /// Waits for capacity. Paths are looked up only afterwards, so that what is launched is what is there now.
    pub(crate) async fn reserve(&self) -> Result<Reserved> {
        let permit = self.launcher.capacity.acquire().await?;
        Ok(Reserved { permit, spec: self.resolve().await? })
    }

    pub(crate) async fn launch(&self, spec: &Resolved) -> Result<Launched> {
        let Launcher { backends, template, .. } = self.launcher;
        // A fork with memory starts from its original.
        if let Some(template) = template.as_ref().filter(|_| spec.checkpoint.is_none()) {
            return template.launch(backends, spec, &self.observers).await;
        }
        let launched = launch_on_first(backends, spec, self.observers.audit.as_ref()).await?;
        populated(launched, spec, &self.observers).await
    }

    /// Saves the template's Python now, and not at the first launch.
    pub(crate) async fn prepare_template(&self) -> Result<()> {
        let Launcher { backends, template: Some(template), .. } = self.launcher else {
            return Ok(());
        };
        let reserved = self.reserve().await?;
        template.prepare(backends, &reserved.spec, &self.observers).await
    }

    /// What launches a copy of this request's sandbox.
    pub(crate) fn origin(&self) -> (Launcher, Spec) {
        (self.launcher.clone(), self.spec.clone())
    }

    /// Reports the outcome if it is an error, and gives it back.
    pub(crate) async fn report<T>(&self, outcome: Result<T>) -> Result<T> {
        self.observers.report(&self.spec.floor, self.spec.class.as_deref(), outcome).await
    }
}
