//! The built-in backends by name, with settings that no trait has.

use std::path::Path;
use std::sync::Arc;

use plimsoll::{ContainerSandbox, FirecrackerSandbox, GvisorSandbox, ProcessSandbox, Sandbox};

#[derive(Clone, Copy, Default)]
pub(crate) struct Setup {
    pub(crate) fail_at: Option<u32>,
    pub(crate) without_cgroups: bool,
}

impl Setup {
    pub(crate) fn backend(self, name: &str, state: &Path) -> Arc<dyn Sandbox> {
        macro_rules! make {
            ($kind:ident) => {{
                let backend =
                    self.fail_at.into_iter().fold($kind::new(), $kind::fail_at).state_dir(state);
                Arc::new(if self.without_cgroups { backend.without_cgroups() } else { backend })
            }};
        }
        match name {
            "process" => make!(ProcessSandbox),
            "container" => make!(ContainerSandbox),
            "gvisor" => make!(GvisorSandbox),
            "firecracker" => make!(FirecrackerSandbox),
            other => panic!("no way to build the {other} backend"),
        }
    }
}
