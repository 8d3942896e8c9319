//! What a caller has said of the cluster, or else its environment variables.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use plimsoll_core::{Error, Result, Tier};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) image: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) runtime_class: Option<String>,
    /// A variable's value is judged only when the backend is used.
    pub(crate) tier: Option<Result<Tier>>,
    pub(crate) pod_template: Option<PathBuf>,
    pub(crate) kubeconfig: Option<PathBuf>,
    pub(crate) context: Option<String>,
    pub(crate) start_timeout: Duration,
}

impl Settings {
    pub(crate) fn from_environment() -> Settings {
        let variable =
            |name| env::var_os(format!("PLIMSOLL_KUBE_{name}")).filter(|value| !value.is_empty());
        let text = |name| variable(name).map(|value| value.to_string_lossy().into_owned());
        Settings {
            image: text("IMAGE"),
            namespace: text("NAMESPACE"),
            runtime_class: text("RUNTIME_CLASS"),
            tier: text("TIER").map(|name| name.parse()),
            pod_template: variable("POD_TEMPLATE").map(Into::into),
            kubeconfig: None,
            context: text("CONTEXT"),
            start_timeout: Duration::from_secs(120),
        }
    }

    /// A RuntimeClass is taken to promise gVisor, so that one which does not give it is noticed.
    pub(crate) fn tier(&self) -> Tier {
        match (&self.tier, &self.runtime_class) {
            (Some(Ok(tier)), _) => *tier,
            // It then meets any floor, and `validate` says what is wrong.
            (Some(Err(_)), _) => Tier::Vm,
            (None, Some(_)) => Tier::Kernel,
            (None, None) => Tier::Container,
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let is_name = |name: &&String| {
            let is_allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.');
            (1..=253).contains(&name.len()) && name.chars().all(is_allowed)
        };
        let mut names = self.namespace.iter().chain(&self.runtime_class);
        let problem = if let Some(Err(error)) = &self.tier {
            format!("PLIMSOLL_KUBE_TIER: {error}")
        } else if ![Tier::Container, Tier::Kernel].contains(&self.tier()) {
            format!(
                "a pod cannot be shown to have the {} tier: use container or kernel",
                self.tier()
            )
        } else if self.image.as_ref().is_none_or(|image| image.trim().is_empty()) {
            "the kubernetes backend needs an image that the cluster can pull, such as python:3.13: name it in \
             its settings (--kube-image), or in PLIMSOLL_KUBE_IMAGE"
                .to_owned()
        } else if let Some(name) = names.find(|name| !is_name(name)) {
            format!(
                "{name:?} cannot name a namespace or a RuntimeClass: use lower-case letters, digits and -"
            )
        } else if self.start_timeout.as_secs() < 1 || self.start_timeout.as_secs() > 86_400 {
            format!("a start timeout of {:?} is out of range: use 1s to 24h", self.start_timeout)
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}
