//! Plimsoll's `kernel` tier: gVisor's user-space kernel answers the code's system calls.
//!
//! It starts `runsc` itself, with no Docker and no containerd, inside namespaces of Plimsoll's own. So
//! it needs what the container tier needs, and works the same for root and for other users.
#![cfg_attr(not(supported_platform), allow(dead_code, reason = "no wall reads the settings there"))]

cfg_if::cfg_if! {
    if #[cfg(supported_platform)] {
        mod bundle;
        mod mounts;
        mod runsc;
        mod signs;
        mod wall;
    } else {
        use plimsoll_supervisor::unsupported as wall;
    }
}

use std::path::PathBuf;

use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Result, Sandbox, Tier};
use plimsoll_supervisor::Settings;

/// The backend of the [`Tier::Kernel`] wall. Its name is `gvisor`.
#[derive(Clone, Debug, Default)]
pub struct GvisorSandbox {
    settings: Settings,
    named: Option<PathBuf>,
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
        wall::declare(self).await
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        wall::open(self, admitted).await
    }
}
