//! Plimsoll's `container` tier: new namespaces of every kind, a seccomp allow-list, and Landlock on
//! top where the kernel has it.
//!
//! It needs no privileges and no outside program, only Linux 5.12 and user namespaces. The code shares
//! the host's kernel, through the allowed system calls.

mod wall;

use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Control, Enforcement, Result, Sandbox, Tier};
use plimsoll_supervisor::{Launch, Settings};

/// The backend of the [`Tier::Container`] wall. Its name is `container`.
#[derive(Clone, Debug, Default)]
pub struct ContainerSandbox {
    settings: Settings,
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
        host.allows_namespaces()?;
        let own_count = wall::counts_own_tasks(host).then_some(Control::TASKS);
        Ok(host
            .declare(Tier::Container, host.kernel())
            .with_controls(plimsoll_supervisor::view::CONTROLS, Enforcement::Enforced)
            .with_controls(own_count, Enforcement::Enforced))
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        Launch::open(self.settings.host().await?, admitted, wall::Wall::default()).await
    }
}
