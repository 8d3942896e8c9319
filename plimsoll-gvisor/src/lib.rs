//! Plimsoll's `kernel` tier: gVisor's user-space kernel answers the code's system calls.
//!
//! It starts `runsc` itself, with no Docker and no containerd, inside namespaces of Plimsoll's own. So
//! it needs what the container tier needs, and works the same for root and for other users.

mod bundle;
mod runsc;
mod signs;
mod wall;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Control, Enforcement, Result, Sandbox, Tier};
use plimsoll_supervisor::{Launch, Settings, Tool, off_executor, view};
use runsc::Runsc;

/// The backend of the [`Tier::Kernel`] wall. Its name is `gvisor`.
#[derive(Clone, Debug, Default)]
pub struct GvisorSandbox {
    settings: Settings,
    named: Option<PathBuf>,
    known: Arc<Mutex<Option<Arc<Runsc>>>>,
}

impl GvisorSandbox {
    /// A backend with the default settings. It looks for runsc when it is first needed.
    pub fn new() -> GvisorSandbox {
        GvisorSandbox::default()
    }

    /// Uses this runsc. It overrides `PLIMSOLL_RUNSC` and `PATH`.
    #[must_use]
    pub fn runsc(self, path: impl Into<PathBuf>) -> GvisorSandbox {
        GvisorSandbox { named: Some(path.into()), ..self }
    }

    plimsoll_supervisor::settings_methods!();

    /// Looks for runsc every time, and questions it again if the file has changed.
    async fn current(&self) -> Result<Arc<Runsc>> {
        let (named, known) = (self.named.clone(), self.known.clone());
        off_executor(move || {
            let tool = Tool::find("runsc", "PLIMSOLL_RUNSC", named.as_deref(), runsc::INSTALL)?;
            let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
            match known.clone().filter(|runsc| runsc.tool == tool) {
                Some(runsc) => Ok(runsc),
                None => Ok(known.insert(Arc::new(Runsc::question(tool)?)).clone()),
            }
        })
        .await
    }
}

#[async_trait]
impl Sandbox for GvisorSandbox {
    fn name(&self) -> &str {
        "gvisor"
    }

    fn tier(&self) -> Tier {
        Tier::Kernel
    }

    async fn declare(&self) -> Result<Boundary> {
        let (host, runsc) = (self.settings.host().await?, self.current().await?);
        host.allows_namespaces()?;
        let controls = view::CONTROLS.into_iter().chain([Control::TASKS]);
        let declared = host
            .declare(Tier::Kernel, runsc.version.clone())
            .with_controls(controls, Enforcement::Enforced)
            .with_evidence("flags", runsc.flags.join(" "))
            .with_file("runsc", &runsc.tool.path);
        let beside = runsc.tool.path.with_file_name(runsc::COMPANIONS);
        Ok(if runsc.has_companions {
            declared.with_file(runsc::COMPANIONS, beside)
        } else {
            declared
        })
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        let (host, runsc) = (self.settings.host().await?, self.current().await?);
        Launch::open(host, admitted, wall::Wall::new(runsc)).await
    }
}
