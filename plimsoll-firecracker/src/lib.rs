//! Plimsoll's `vm` tier: a Firecracker microVM for each sandbox.
//!
//! It needs `/dev/kvm`, user namespaces, Firecracker, and a guest that
//! [`FirecrackerSandbox::prepare`] has made. The VMM runs inside namespaces of Plimsoll's own, with no
//! privileges, no network, and no files but its own.
#![cfg_attr(not(supported_platform), allow(dead_code, reason = "no wall reads the settings there"))]

mod config;
mod recipe;

cfg_if::cfg_if! {
    if #[cfg(supported_platform)] {
        mod api;
        mod boot;
        mod checkpoint;
        mod write_back;
        mod drive;
        mod guest;
        mod jail;
        mod kernel;
        mod machine;
        mod modules;
        mod parts;
        mod scratch;
        mod templates;
        mod vmm;
        mod wall;

        use guest::prepare;
    } else {
        use plimsoll_supervisor::unsupported as wall;

        fn prepare(_: &FirecrackerSandbox, _: &GuestRecipe) -> Result<String> {
            wall::refuse()
        }
    }
}

pub use config::FirecrackerSandbox;
use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Result, Sandbox, Tier};
pub use recipe::GuestRecipe;

impl FirecrackerSandbox {
    /// Makes the store's guest, and forgets whether an earlier one booted. Returns its kernel's release.
    ///
    /// It blocks, and needs neither root nor Firecracker.
    pub fn prepare(&self, recipe: &GuestRecipe) -> Result<String> {
        prepare(self, recipe)
    }
}

#[async_trait]
impl Sandbox for FirecrackerSandbox {
    fn name(&self) -> &str {
        "firecracker"
    }

    fn tier(&self) -> Tier {
        Tier::Vm
    }

    async fn declare(&self) -> Result<Boundary> {
        wall::declare(self).await
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        wall::open(self, admitted).await
    }
}
