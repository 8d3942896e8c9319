//! The backend's settings. They compile on any system.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_image::Store;
use plimsoll_supervisor::Settings;

#[cfg(supported_platform)]
use crate::templates::Templates;

#[cfg(not(supported_platform))]
type Templates = ();

/// The backend of the [`Tier::Vm`](plimsoll_core::Tier::Vm) wall. Its name is `firecracker`.
#[derive(Clone, Debug, Default)]
pub struct FirecrackerSandbox {
    pub(crate) settings: Settings,
    pub(crate) named: Option<PathBuf>,
    pub(crate) store: Option<Store>,
    pub(crate) deadline: Option<Duration>,
    pub(crate) boot_arguments: String,
    pub(crate) templates: Arc<Templates>,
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
}
