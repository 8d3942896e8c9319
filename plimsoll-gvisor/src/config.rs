//! The backend's settings. They compile on any system.

use std::path::PathBuf;

use plimsoll_supervisor::Settings;

/// The backend of the [`Tier::Kernel`](plimsoll_core::Tier::Kernel) wall. Its name is `gvisor`.
#[derive(Clone, Debug, Default)]
pub struct GvisorSandbox {
    pub(crate) settings: Settings,
    pub(crate) named: Option<PathBuf>,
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
