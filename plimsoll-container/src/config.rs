//! The backend's settings. They compile on any system.

use plimsoll_supervisor::Settings;

/// The backend of the [`Tier::Container`](plimsoll_core::Tier::Container) wall. Its name is `container`.
#[derive(Clone, Debug, Default)]
pub struct ContainerSandbox {
    pub(crate) settings: Settings,
}

impl ContainerSandbox {
    /// A backend with the default settings. It looks at the host when it is first needed.
    pub fn new() -> ContainerSandbox {
        ContainerSandbox::default()
    }

    plimsoll_supervisor::settings_methods!();
}
