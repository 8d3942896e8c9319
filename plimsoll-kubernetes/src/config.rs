//! The backend's builder. It compiles on any system.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::Tier;

use crate::settings::Settings;
#[cfg(supported_platform)]
use crate::state::State;

#[cfg(not(supported_platform))]
type State = ();

/// The backend that runs each sandbox as a pod. Its name is `kubernetes`, and it is never among the built-in ones.
///
/// It finds the cluster as `kubectl` does: through the kubeconfig, or else the account of the pod that it runs in.
///
/// ```no_run
/// # use plimsoll_core::{Request, Runner, Tier};
/// # use plimsoll_kubernetes::KubernetesSandbox;
/// # async fn example() -> plimsoll_core::Result<()> {
/// let pods = KubernetesSandbox::new().namespace("plimsoll").image("python:3.13").runtime_class("gvisor");
/// let result = Runner::new(Tier::Kernel).backend(std::sync::Arc::new(pods)).run(Request::new("true")).await?;
/// println!("{} on {}", result.tier(), result.evidence()["node"]);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct KubernetesSandbox {
    pub(crate) settings: Settings,
    pub(crate) state: Arc<State>,
}

impl KubernetesSandbox {
    /// A backend with the settings of the `PLIMSOLL_KUBE_*` variables. It looks for the cluster when it is first needed.
    pub fn new() -> KubernetesSandbox {
        KubernetesSandbox { settings: Settings::from_environment(), state: Arc::default() }
    }

    /// The pods' image, which the cluster pulls. It needs no shell. This overrides `PLIMSOLL_KUBE_IMAGE`.
    #[must_use]
    pub fn image(self, reference: impl Into<String>) -> KubernetesSandbox {
        self.change(|settings| settings.image = Some(reference.into()))
    }

    /// The pods' namespace. This overrides `PLIMSOLL_KUBE_NAMESPACE` and the kubeconfig's own.
    #[must_use]
    pub fn namespace(self, name: impl Into<String>) -> KubernetesSandbox {
        self.change(|settings| settings.namespace = Some(name.into()))
    }

    /// The pods' RuntimeClass. This overrides `PLIMSOLL_KUBE_RUNTIME_CLASS`.
    #[must_use]
    pub fn runtime_class(self, name: impl Into<String>) -> KubernetesSandbox {
        self.change(|settings| settings.runtime_class = Some(name.into()))
    }

    /// The tier that each pod must show. This overrides `PLIMSOLL_KUBE_TIER`.
    ///
    /// The default is `kernel` with a RuntimeClass, and `container` without.
    #[must_use]
    #[doc(alias = "tier")]
    pub fn declared_tier(self, tier: Tier) -> KubernetesSandbox {
        self.change(|settings| settings.tier = Some(Ok(tier)))
    }

    /// A Pod in YAML or JSON, with the pods' labels, selectors and tolerations. This overrides `PLIMSOLL_KUBE_POD_TEMPLATE`.
    #[must_use]
    pub fn pod_template(self, file: impl Into<PathBuf>) -> KubernetesSandbox {
        self.change(|settings| settings.pod_template = Some(file.into()))
    }

    /// Uses this kubeconfig. It overrides `KUBECONFIG`.
    #[must_use]
    pub fn kubeconfig(self, file: impl Into<PathBuf>) -> KubernetesSandbox {
        self.change(|settings| settings.kubeconfig = Some(file.into()))
    }

    /// Uses this context of the kubeconfig, and not its current one. This overrides `PLIMSOLL_KUBE_CONTEXT`.
    #[must_use]
    pub fn context(self, name: impl Into<String>) -> KubernetesSandbox {
        self.change(|settings| settings.context = Some(name.into()))
    }

    /// How long a pod gets to be scheduled, to pull its image and to start. The default is two minutes.
    #[must_use]
    pub fn start_timeout(self, timeout: Duration) -> KubernetesSandbox {
        self.change(|settings| settings.start_timeout = timeout)
    }

    /// Forgets what was found out with the old settings.
    fn change(mut self, change: impl FnOnce(&mut Settings)) -> KubernetesSandbox {
        change(&mut self.settings);
        KubernetesSandbox { state: Arc::default(), ..self }
    }
}

impl Default for KubernetesSandbox {
    fn default() -> KubernetesSandbox {
        KubernetesSandbox::new()
    }
}
