//! Plimsoll's `kernel` tier: gVisor's user-space kernel answers the code's system calls.
//!
//! It starts `runsc` itself, with no Docker and no containerd, inside namespaces of Plimsoll's own. So
//! it needs what the container tier needs, and works the same for root and for other users.
#![cfg_attr(not(supported_platform), allow(dead_code, reason = "no wall reads the settings there"))]

mod config;

cfg_if::cfg_if! {
    if #[cfg(supported_platform)] {
        mod bundle;
        mod checkpoint;
        mod mounts;
        mod runsc;
        mod signs;
        mod wall;
    } else {
        use plimsoll_supervisor::unsupported as wall;
    }
}

pub use config::GvisorSandbox;
use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Result, Sandbox, Tier};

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
