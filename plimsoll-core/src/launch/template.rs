//! Saves a Python that has imported its modules, and launches copies that go on from there.
//!
//! The sandbox that imports is launched like any other. It never sees a request, and is closed once it has been saved.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::declared_files::file_ids;
use super::floor_checks::{Launched, launch_on};
use super::live_grants::check_grants_are_live;
use super::populate::populated;
use super::selection::launch_on_first;
use crate::backend::Instance;
use crate::backend::sandbox::{Output, Sandbox};
use crate::drivers;
use crate::error::{Error, ErrorKind, Result, Setting};
use crate::hooks::{Crossing, Observers};
use crate::isolation::Boundary;
use crate::message;
use crate::os::{FileId, random_id, timeout};
use crate::outcome::Termination;
use crate::request::{MAX_TIME, TemplateStep, list_imports, validate_imports};
use crate::resolve::{Checkpoint, Resolved};
use crate::text::clip;

const IMPORT_TIMEOUT: Duration = Duration::from_secs(600);
/// How much of the end of each stream is kept, to find the mark or to quote an error.
const KEPT_BYTES: usize = 1500;
/// An exam's cases can differ in their limits, and so need a Python each.
const MAX_SAVED: usize = 4;

/// The modules of a template, and what has been saved for it.
pub(crate) struct TemplateSource {
    pub(crate) imports: Arc<[String]>,
    /// The oldest first. It is locked while one is made, so that callers do not all make their own.
    saved: Mutex<Vec<Arc<Saved>>>,
}

struct Saved {
    spec: Resolved,
    backend: Arc<dyn Sandbox>,
    declared: Boundary,
    file_ids: Vec<FileId>,
    checkpoint: Checkpoint,
}

impl TemplateSource {
    pub(crate) fn new(imports: Vec<String>) -> Result<Arc<TemplateSource>> {
        validate_imports(&imports)?;
        Ok(Arc::new(TemplateSource { imports: imports.into(), saved: Mutex::default() }))
    }

    /// Saves a Python for `spec`, unless that has been done.
    pub(super) async fn prepare(
        &self,
        backends: &[Arc<dyn Sandbox>],
        spec: &Resolved,
        observers: &Observers,
    ) -> Result<()> {
        self.find_or_save(backends, spec, observers, None).await.map(drop)
    }

    /// What was saved is replaced if it no longer gives a sandbox, or if its backend has changed.
    pub(super) async fn launch(
        &self,
        backends: &[Arc<dyn Sandbox>],
        spec: &Resolved,
        observers: &Observers,
    ) -> Result<Launched> {
        let (saved, is_new) = self.find_or_save(backends, spec, observers, None).await?;
        let error = match saved.launch_copy(spec, observers).await {
            Err(error) if !is_new => error,
            launched => return launched,
        };
        tracing::warn!(reason = ?error.to_string(), "a copy of a template did not start");
        self.find_or_save(backends, spec, observers, Some(&saved))
            .await?
            .0
            .launch_copy(spec, observers)
            .await
    }

    /// What has `failed` is dropped only once it has been replaced, since the cause may pass.
    async fn find_or_save(
        &self,
        backends: &[Arc<dyn Sandbox>],
        spec: &Resolved,
        observers: &Observers,
        failed: Option<&Arc<Saved>>,
    ) -> Result<(Arc<Saved>, bool)> {
        let has_failed =
            |saved: &Arc<Saved>| failed.is_some_and(|failed| Arc::ptr_eq(failed, saved));
        let mut all = self.saved.lock().await;
        let fits = |saved: &&Arc<Saved>| {
            backends.iter().any(|backend| Arc::ptr_eq(backend, &saved.backend))
                && saved.spec.is_same_sandbox(spec)
        };
        if let Some(saved) = all.iter().filter(|saved| !has_failed(saved)).find(fits) {
            return Ok((saved.clone(), false));
        }
        // It is large, and only seldom needed.
        let saved = Arc::new(
            Box::pin(self.save(backends, spec, observers)).await.map_err(Error::nothing_ran)?,
        );
        all.retain(|other| !has_failed(other));
        if all.len() == MAX_SAVED {
            all.remove(0);
        }
        all.push(saved.clone());
        Ok((saved, true))
    }

    async fn save(
        &self,
        backends: &[Arc<dyn Sandbox>],
        spec: &Resolved,
        observers: &Observers,
    ) -> Result<Saved> {
        let mut own = spec.clone();
        own.template.iter_mut().for_each(|terms| terms.step = TemplateStep::Prepare);
        let launched = launch_on_first(backends, &own, observers.audit.as_ref()).await?;
        let Launched { backend, declared, instance, .. } =
            populated(launched, &own, observers).await?;
        let saved = async {
            let (imports, tier) = (self.imports.to_vec(), instance.boundary().tier());
            observers
                .cross(Crossing::Template { imports, backend: backend.name().into(), tier })
                .await?;
            let checkpoint = self.import(&*instance, backend.name(), spec).await?;
            Ok((checkpoint, file_ids(&declared).await?))
        };
        let saved: Result<_> = saved.await;
        observers.closed(instance.close().await);
        saved.map(|(checkpoint, file_ids)| Saved {
            spec: spec.clone(),
            backend,
            declared,
            file_ids,
            checkpoint,
        })
    }

    async fn import(
        &self,
        instance: &dyn Instance,
        backend: &str,
        spec: &Resolved,
    ) -> Result<Checkpoint> {
        let copies_whole = instance.boundary().is_copied_whole();
        if copies_whole {
            check_grants_are_live(spec, backend, instance, "template")?;
        }
        let mark = random_id()?;
        // Behind a runtime it goes on in each copy, and its time there starts afresh.
        let command = drivers::template(&self.imports, &mark, !copies_whole).timeout(MAX_TIME);
        let mut command = spec.defaults.apply(command).env(drivers::PLOTS.0, drivers::PLOTS.1);
        command.template = Some(TemplateStep::Prepare);
        let python = instance.spawn(&command).await?;
        python.close_stdin();

        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let hear = async {
            while !stdout.windows(mark.len()).any(|bytes| bytes == mark.as_bytes()) {
                let (kept, bytes) = match python.read().await {
                    Some(Output::Stdout(bytes)) => (&mut stdout, bytes),
                    Some(Output::Stderr(bytes)) => (&mut stderr, bytes),
                    None => return Err(python.wait().await.termination),
                };
                kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
                kept.extend(bytes);
            }
            Ok(())
        };
        let why = match timeout(IMPORT_TIMEOUT, hear).await {
            Some(Ok(())) => return instance.checkpoint(Vec::new()).await,
            Some(Err(Termination::Exited { .. })) => {
                let said = String::from_utf8_lossy(&stderr);
                message![format!(
                    "{:?}",
                    clip(said.trim().lines().next_back().unwrap_or("Python ended"), KEPT_BYTES)
                )]
            }
            Some(Err(Termination::MemoryLimit)) => {
                message!["the imports passed the limit on memory: raise ", Setting::MEMORY]
            }
            Some(Err(Termination::CpuLimit)) => {
                message!["the imports passed the limit on CPU time: raise ", Setting::CPU_TIME]
            }
            Some(Err(termination)) => message![format!("Python {termination}")],
            None => message![format!("the imports took more than {IMPORT_TIMEOUT:?}")],
        };
        let imports = list_imports(&self.imports);
        Err(Error::invalid_setting(message![
            format!("cannot make a template that imports {imports}: "),
            why
        ]))
    }
}

impl Saved {
    async fn launch_copy(&self, spec: &Resolved, observers: &Observers) -> Result<Launched> {
        let spec = Resolved { checkpoint: Some(self.checkpoint.clone()), ..spec.clone() };
        let launched = launch_on(&spec, &self.backend, observers.audit.as_ref()).await?;
        if launched.declared != self.declared || file_ids(&self.declared).await? != self.file_ids {
            observers.closed(launched.instance.close().await);
            let why = "the backend has changed since the template was made";
            return Err(Error::new(ErrorKind::Unavailable, why).nothing_ran());
        }
        populated(launched, &spec, observers).await
    }
}
