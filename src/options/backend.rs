use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::{Error, Result, Sandbox, Tier};
use plimsoll_kubernetes::KubernetesSandbox;
use serde::Deserialize;

use super::forms;

/// The name of the backend that is used only if it is named.
pub const KUBERNETES: &str = "kubernetes";
#[cfg(feature = "clap")]
const HEADING: &str = "With --backend kubernetes";

/// The settings of the Kubernetes backend. Each flag is its key, after `--kube-`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesOptions {
    /// The pods' image, which the cluster pulls
    #[cfg_attr(feature = "clap", arg(id = "kube_image", long = "kube-image", value_name = "REF", help_heading = HEADING))]
    pub image: Option<String>,
    /// The pods' namespace [default: the kubeconfig's]
    #[cfg_attr(feature = "clap", arg(long = "kube-namespace", value_name = "NAME", help_heading = HEADING))]
    pub namespace: Option<String>,
    /// The pods' RuntimeClass
    #[cfg_attr(feature = "clap", arg(long = "kube-runtime-class", value_name = "NAME", help_heading = HEADING))]
    pub runtime_class: Option<String>,
    /// The tier that each pod must show [default: kernel with a RuntimeClass, or else container]
    #[cfg_attr(feature = "clap", arg(long = "kube-tier", value_name = "TIER", help_heading = HEADING))]
    pub tier: Option<Tier>,
    /// A Pod in YAML or JSON, with the pods' labels, selectors and tolerations
    #[cfg_attr(feature = "clap", arg(long = "kube-pod-template", value_name = "FILE", help_heading = HEADING))]
    pub pod_template: Option<PathBuf>,
    /// The kubeconfig [default: as for kubectl]
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILE", help_heading = HEADING))]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[cfg_attr(feature = "clap", arg(long = "kube-context", value_name = "NAME", help_heading = HEADING))]
    pub context: Option<String>,
    /// How long a pod gets to be scheduled, to pull its image and to start [default: 2m]
    #[cfg_attr(feature = "clap", arg(long = "kube-start-timeout", value_name = "TIME", help_heading = HEADING, value_parser = forms::parse_time))]
    #[serde(with = "forms::time")]
    pub start_timeout: Option<Duration>,
}

impl KubernetesOptions {
    /// The backends to use: the one that has this name in any letter case, or else all that are `built_in`.
    pub fn backends(
        &self,
        name: Option<&str>,
        built_in: Vec<Arc<dyn Sandbox>>,
    ) -> Result<Vec<Arc<dyn Sandbox>>> {
        if name.is_some_and(|name| name.eq_ignore_ascii_case(KUBERNETES)) {
            return Ok(vec![Arc::new(self.backend())]);
        }
        if *self != KubernetesOptions::default() {
            return Err(Error::invalid(
                "settings for Kubernetes were given, but a cluster is never tried unasked: name the backend kubernetes",
            ));
        }
        let Some(name) = name else { return Ok(built_in) };
        match built_in.iter().find(|backend| backend.name().eq_ignore_ascii_case(name)) {
            Some(backend) => Ok(vec![backend.clone()]),
            None => {
                let names = built_in.iter().map(|backend| backend.name()).chain([KUBERNETES]);
                let names = Vec::from_iter(names).join(", ");
                Err(Error::invalid(format!("unknown backend {name:?}: use one of {names}")))
            }
        }
    }

    fn backend(&self) -> KubernetesSandbox {
        fn set<T>(
            backend: KubernetesSandbox,
            value: Option<T>,
            change: fn(KubernetesSandbox, T) -> KubernetesSandbox,
        ) -> KubernetesSandbox {
            match value {
                Some(value) => change(backend, value),
                None => backend,
            }
        }
        let backend = set(KubernetesSandbox::new(), self.image.as_ref(), KubernetesSandbox::image);
        let backend = set(backend, self.namespace.as_ref(), KubernetesSandbox::namespace);
        let backend = set(backend, self.runtime_class.as_ref(), KubernetesSandbox::runtime_class);
        let backend = set(backend, self.tier, KubernetesSandbox::declared_tier);
        let backend = set(backend, self.pod_template.as_ref(), KubernetesSandbox::pod_template);
        let backend = set(backend, self.kubeconfig.as_ref(), KubernetesSandbox::kubeconfig);
        let backend = set(backend, self.context.as_ref(), KubernetesSandbox::context);
        set(backend, self.start_timeout, KubernetesSandbox::start_timeout)
    }
}
