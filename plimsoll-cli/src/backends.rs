//! The flags that choose a backend.

use std::sync::Arc;

use clap::Args;
use plimsoll::options::{KUBERNETES, KubernetesOptions};
use plimsoll::{Plimsoll, Result, Sandbox};

#[derive(Args)]
pub(crate) struct BackendOptions {
    /// Use this backend and no other: process, container, gvisor, firecracker or kubernetes
    #[arg(long, value_name = "NAME")]
    pub(crate) backend: Option<String>,
    #[command(flatten)]
    kubernetes: KubernetesOptions,
}

impl BackendOptions {
    pub(crate) fn chosen(&self) -> Result<Vec<Arc<dyn Sandbox>>> {
        self.kubernetes.backends(self.backend.as_deref(), Plimsoll::built_in())
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.backend.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(KUBERNETES))
    }
}
