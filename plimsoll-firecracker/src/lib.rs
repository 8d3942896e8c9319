//! Plimsoll's `vm` tier: a Firecracker microVM for each sandbox.
//!
//! It needs `/dev/kvm`, user namespaces, Firecracker, and a guest that
//! [`FirecrackerSandbox::prepare`] has made. The VMM runs inside namespaces of Plimsoll's own, with no
//! privileges, no network, and no files but its own.
#![cfg_attr(not(supported_platform), allow(dead_code, reason = "no wall reads the settings there"))]

mod recipe;

cfg_if::cfg_if! {
    if #[cfg(supported_platform)] {
        mod api;
        mod boot;
        mod drive;
        mod guest;
        mod jail;
        mod kernel;
        mod machine;
        mod modules;
        mod parts;
        mod templates;
        mod vmm;
        mod wall;

        use guest::prepare;
        use templates::Templates;
    } else {
        use plimsoll_supervisor::unsupported as wall;

        type Templates = ();

        fn prepare(_: &FirecrackerSandbox, _: &GuestRecipe) -> Result<String> {
            wall::refuse()
        }
    }
}

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Result, Sandbox, Tier};
use plimsoll_image::Store;
use plimsoll_supervisor::Settings;
pub use recipe::GuestRecipe;

/// The backend of the [`Tier::Vm`] wall. Its name is `firecracker`.
#[derive(Clone, Debug, Default)]
pub struct FirecrackerSandbox {
    settings: Settings,
    named: Option<PathBuf>,
    store: Option<Store>,
    deadline: Option<Duration>,
    boot_arguments: String,
    templates: Arc<Templates>,
}

impl FirecrackerSandbox {
    /// A backend with the default settings. It looks for Firecracker when it is first needed.
    pub fn new() -> FirecrackerSandbox {
        FirecrackerSandbox::default()
    }

    /// Uses this Firecracker. It overrides `PLIMSOLL_FIRECRACKER` and `PATH`.
    #[must_use]
    pub fn firecracker(self, path: impl Into<PathBuf>) -> FirecrackerSandbox {
        FirecrackerSandbox { named: Some(path.into()), ..self }
    }

    /// Keeps the guest in this store, and not in the default one.
    #[must_use]
    pub fn store(self, store: Store) -> FirecrackerSandbox {
        FirecrackerSandbox { store: Some(store), ..self }
    }

    /// How long a guest gets to boot. It overrides `PLIMSOLL_BOOT_SECONDS`. The default is 20 seconds.
    #[must_use]
    pub fn boot_deadline(self, time: Duration) -> FirecrackerSandbox {
        FirecrackerSandbox { deadline: Some(time), ..self }
    }

    /// For Plimsoll's own tests: more words for the guest kernel's command line.
    #[doc(hidden)]
    #[must_use]
    pub fn boot_arguments(self, words: &str) -> FirecrackerSandbox {
        FirecrackerSandbox { boot_arguments: words.into(), ..self }
    }

    plimsoll_supervisor::settings_methods!();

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
