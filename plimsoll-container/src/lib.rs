//! Plimsoll's `container` tier: new namespaces of every kind, a seccomp allow-list, and Landlock on
//! top where the kernel has it.
//!
//! It needs no privileges and no outside program, only Linux 5.12 and user namespaces. The code shares
//! the host's kernel, through the allowed system calls.

mod diagnosis;
mod wall;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Control, Enforcement, Error, ErrorKind, Result, Sandbox, Tier};
use plimsoll_supervisor::{Launch, Settings};

/// How long a host that refused the namespaces is not asked again. Each refusal costs a launch, and
/// often a line in the host's audit log.
const REMEMBERED: Duration = Duration::from_secs(10);

/// The backend of the [`Tier::Container`] wall. Its name is `container`.
#[derive(Clone, Debug, Default)]
pub struct ContainerSandbox {
    settings: Settings,
    refused: Arc<Mutex<Option<(Instant, Error)>>>,
}

impl ContainerSandbox {
    /// A backend with the default settings. It looks at the host when it is first needed.
    pub fn new() -> ContainerSandbox {
        ContainerSandbox::default()
    }

    plimsoll_supervisor::settings_methods!();
}

#[async_trait]
impl Sandbox for ContainerSandbox {
    fn name(&self) -> &str {
        "container"
    }

    fn tier(&self) -> Tier {
        Tier::Container
    }

    async fn declare(&self) -> Result<Boundary> {
        let host = self.settings.host().await?;
        let refused = self.refused.lock().ok().and_then(|refused| refused.clone());
        if let Some((_, error)) = refused.filter(|(when, _)| when.elapsed() < REMEMBERED) {
            return Err(error);
        }
        let own_count = wall::counts_own_tasks(host).then_some(Control::TASKS);
        Ok(host
            .declare(Tier::Container, host.kernel())
            .with_controls(plimsoll_supervisor::view::CONTROLS, Enforcement::Enforced)
            .with_controls(own_count, Enforcement::Enforced))
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        let opened =
            Launch::open(self.settings.host().await?, admitted, wall::Wall::default()).await;
        if let (Err(error), Ok(mut refused)) = (&opened, self.refused.lock())
            && error.kind() == ErrorKind::Unavailable
        {
            *refused = Some((Instant::now(), error.clone()));
        }
        opened
    }
}
