//! Plimsoll's `container` tier: new namespaces of every kind, a seccomp allow-list, and Landlock on
//! top where the kernel has it.
//!
//! It needs no privileges and no outside program, only Linux 5.12 and user namespaces. The code shares
//! the host's kernel, through the allowed system calls.

mod config;

cfg_if::cfg_if! {
    if #[cfg(supported_platform)] {
        mod wall;
    } else {
        use plimsoll_supervisor::unsupported as wall;
    }
}

pub use config::ContainerSandbox;
use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Result, Sandbox, Tier};

#[async_trait]
impl Sandbox for ContainerSandbox {
    fn name(&self) -> &str {
        "container"
    }

    fn tier(&self) -> Tier {
        Tier::Container
    }

    async fn declare(&self) -> Result<Boundary> {
        wall::declare(self).await
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        wall::open(self, admitted).await
    }
}
