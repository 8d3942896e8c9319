//! Plimsoll's Kubernetes backend: one pod for each sandbox, whose tier is observed before any code reaches it.
//!
//! A pod runs Plimsoll's supervisor, and one `exec` stream carries all that passes in and out. The cluster needs no
//! operator, custom resource or daemon of Plimsoll's, and the caller needs no wall of its own.
#![cfg_attr(not(supported_platform), allow(dead_code, reason = "no wall reads the settings there"))]

mod config;
mod settings;

cfg_if::cfg_if! {
    if #[cfg(supported_platform)] {
        mod admission;
        mod api;
        mod connection;
        mod exec;
        mod launch;
        mod lease;
        mod manifest;
        mod nodes;
        mod plan;
        mod pod;
        mod program;
        mod rbac;
        mod start;
        mod state;
        mod template;
        mod wall;
    } else {
        use plimsoll_supervisor::{unsupported as launch, unsupported as wall};
    }
}

pub use config::KubernetesSandbox;
use plimsoll_core::backend::{Admitted, Instance, async_trait};
#[cfg(supported_platform)]
use plimsoll_core::internal::{Administrator, Node};
use plimsoll_core::{Boundary, Result, Sandbox, Tier};

#[async_trait]
impl Sandbox for KubernetesSandbox {
    fn name(&self) -> &str {
        "kubernetes"
    }

    fn tier(&self) -> Tier {
        self.settings.tier()
    }

    async fn declare(&self) -> Result<Boundary> {
        wall::declare(self).await
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        launch::open(self, admitted).await
    }

    #[cfg(supported_platform)]
    async fn nodes(&self) -> Result<Vec<Node>> {
        launch::nodes(self).await
    }

    #[cfg(supported_platform)]
    async fn administrators(&self) -> Result<Vec<Administrator>> {
        rbac::administrators(&self.state.connect(&self.settings).await?.api).await
    }
}
