//! Plimsoll's `process` tier: Landlock and seccomp around an ordinary process.
//!
//! It needs no namespaces and no privileges, only a kernel with Landlock. Outside its grants, the code
//! cannot read or change a file, reach a socket, or signal, trace or limit a process. It shares the
//! host's kernel, and can tell that other paths exist.

mod config;

cfg_if::cfg_if! {
    if #[cfg(supported_platform)] {
        mod files;
        mod filter;
        mod places;
        mod view;
        mod wall;
    } else {
        use plimsoll_supervisor::unsupported as wall;
    }
}

pub use config::ProcessSandbox;
use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Result, Sandbox, Tier};

#[async_trait]
impl Sandbox for ProcessSandbox {
    fn name(&self) -> &str {
        "process"
    }

    fn tier(&self) -> Tier {
        Tier::Process
    }

    async fn declare(&self) -> Result<Boundary> {
        wall::declare(self).await
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        wall::open(self, admitted).await
    }
}
