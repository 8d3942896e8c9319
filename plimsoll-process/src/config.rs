//! The backend's settings. They compile on any system.

use plimsoll_supervisor::Settings;

/// The backend of the [`Tier::Process`](plimsoll_core::Tier::Process) wall. Its name is `process`.
#[derive(Clone, Debug, Default)]
pub struct ProcessSandbox {
    pub(crate) settings: Settings,
}

impl ProcessSandbox {
    /// A backend with the default settings. It looks at the host when it is first needed.
    pub fn new() -> ProcessSandbox {
        ProcessSandbox::default()
    }

    plimsoll_supervisor::settings_methods!();
}
