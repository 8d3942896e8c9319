//! What the backend declares, and what it makes of a pod that it has observed.

use std::path::Path;

use plimsoll_core::backend::Admitted;
use plimsoll_core::internal::{Node, PATH};
use plimsoll_core::{Boundary, Control, Enforcement, Error, ErrorKind, Result, Tier};
use plimsoll_supervisor::mounts::{SCRATCH, USER};
use plimsoll_supervisor::wire::{Observation, PodFacts, Sockets};
use plimsoll_supervisor::{Environment, confirm, confirm_confined};
use serde_json::Value;

use crate::api::{quote, text};
use crate::config::KubernetesSandbox;
use crate::{admission, plan};

/// What every pod has.
const CONTROLS: [Control; 12] = [
    Control::DAEMONS,
    Control::DISK,
    Control::FILE_ACCESS,
    Control::FILESYSTEM,
    Control::FORKS,
    Control::MERGE_STDERR,
    Control::NETWORK,
    Control::PRIVATE_VIEW,
    Control::PROCESSES,
    Control::SNAPSHOTS,
    Control::SYSCALLS,
    Control::TERMINAL,
];
/// What a pod has if the code has a loopback.
const ON_LOOPBACK: [Control; 2] = [Control::EGRESS, Control::PORTS];
/// The first process, the relay, the supervisor, the keeper, and the process that looked.
const OWN_PROCESSES: u32 = 5;

/// All that is known of a pod before any code reaches it.
pub(crate) struct Seen<'a> {
    pub(crate) admitted: &'a Admitted,
    /// As the API server has it.
    pub(crate) pod: &'a Value,
    pub(crate) node: Node,
    pub(crate) facts: PodFacts,
    /// The limit that the container was to have.
    pub(crate) memory: u64,
}

/// It asks the cluster nothing, since only a pod can show what a node gives.
pub(crate) async fn declare(backend: &KubernetesSandbox) -> Result<Boundary> {
    let KubernetesSandbox { settings, state } = backend;
    settings.validate()?;
    let template = state.template(settings).await?;
    let tier = settings.tier();
    Ok(Boundary::new(tier, "Kubernetes")
        .in_cluster(None)
        .with_controls(CONTROLS.into_iter().chain(ON_LOOPBACK), Enforcement::Enforced)
        .with_controls([Control::MEMORY, Control::CPUS], Enforcement::Enforced)
        .with_controls([Control::TASKS], task_limit(tier))
        .with_controls([Control::CPU_TIME], Enforcement::Monitored)
        .with_evidence("image", settings.image.as_deref().unwrap_or_default())
        .with_evidence("runtime class", settings.runtime_class.as_deref().unwrap_or("none"))
        .with_evidence("pod template", &template.0))
}

/// On the node's kernel, `RLIMIT_NPROC` would count every pod that has the same user.
fn task_limit(tier: Tier) -> Enforcement {
    if tier == Tier::Kernel { Enforcement::Enforced } else { Enforcement::Monitored }
}

impl Seen<'_> {
    /// The RuntimeClass is only a label, so it counts for nothing here.
    pub(crate) fn tier(&self) -> Tier {
        let kernel = &self.facts.kernel;
        match kernel.is_gvisors() && kernel.release != self.node.parts["kernel"] {
            true => Tier::Kernel,
            false => Tier::Container,
        }
    }

    pub(crate) fn observe(&self, observed: &Observation) -> Result<Boundary> {
        confirm_confined(observed, USER.uid)?;
        let (tier, limits) = (self.tier(), self.admitted.limits());
        let unseen =
            || Error::new(ErrorKind::FloorNotMet, "at launch, the sandbox had no /proc to look at");
        let around = observed.surroundings.as_ref().ok_or_else(unseen)?;
        if let Some(volume) = plan::open_volume(&self.facts).filter(|_| tier == Tier::Container) {
            let why = format!(
                "the code could have filled the node's disk through the image's volume {volume:?}: use an image \
                 without it, or nodes with gVisor or with Landlock (Linux 5.19)"
            );
            return Err(Error::new(ErrorKind::FloorNotMet, why));
        }
        let has_own_namespace = tier == Tier::Kernel && around.interfaces == ["lo"];
        let (has_loopback, network) = match observed.sockets {
            Some(Sockets::None) => (false, Some("the code can have no internet socket")),
            Some(Sockets::Tied) => (true, Some("each socket is bound to the loopback device")),
            _ => {
                (true, has_own_namespace.then_some("a namespace of its own, with only a loopback"))
            }
        };
        let max_scratch = limits.disk().next_multiple_of(64 << 10);
        confirm([
            (
                observed.kernel == self.facts.kernel,
                "the code would have had another kernel than its supervisor",
            ),
            (network.is_some(), "the code could have reached the pod's network"),
            (around.processes <= OWN_PROCESSES, "the code would have seen other processes"),
            (
                (1..=max_scratch).contains(&around.scratch_bytes),
                "the scratch space had no bound: the kubelet needs SizeMemoryBackedVolumes",
            ),
        ])?;

        // gVisor does not show the cgroup that it is in.
        let cgroup_limit = self.facts.memory_limit.filter(|_| tier == Tier::Container);
        let has_memory_limit = admission::is_limited(self.pod, "memory", self.memory as f64)
            && cgroup_limit.is_none_or(|limit| limit <= self.memory);
        let has_cpu_limit = limits
            .millicpus()
            .is_some_and(|share| admission::is_limited(self.pod, "cpu", f64::from(share) / 1000.0));
        let limited = [(has_memory_limit, Control::MEMORY), (has_cpu_limit, Control::CPUS)];
        let boundary = Boundary::new(tier, self.runtime_version())
            .in_cluster(Some(self.node.clone()))
            .with_controls(CONTROLS, Enforcement::Enforced)
            .with_controls(ON_LOOPBACK.into_iter().filter(|_| has_loopback), Enforcement::Enforced)
            .with_controls(
                limited.into_iter().filter_map(|(is, one)| is.then_some(one)),
                Enforcement::Enforced,
            )
            .with_controls([Control::TASKS], task_limit(tier))
            .with_controls(limits.cpu_time().map(|_| Control::CPU_TIME), Enforcement::Monitored)
            .with_evidence("network", network.unwrap_or_default())
            .with_evidence("processes", format_args!("{} in view", around.processes))
            .with_evidence(
                "cgroup",
                if cgroup_limit.is_some() { "seen from inside" } else { "not seen" },
            );
        Ok(self.with_evidence(boundary))
    }

    fn runtime_version(&self) -> String {
        let runtime = self.node.parts["runtime"].replace("://", " ");
        match self.tier() {
            Tier::Kernel => format!("gVisor under {runtime}"),
            _ => format!("{runtime} on Linux {}", self.node.parts["kernel"]),
        }
    }

    fn with_evidence(&self, boundary: Boundary) -> Boundary {
        let (metadata, kernel) = (&self.pod["metadata"], &self.facts.kernel);
        let image = text(&self.pod["status"]["containerStatuses"][0]["imageID"]);
        let landlock =
            plan::landlock_abi(&self.facts).map_or("not used".into(), |abi| format!("ABI {abi}"));
        let variables = Vec::from_iter(self.image_variables().into_iter().map(|(name, _)| name));
        boundary
            .with_image(image.rfind("sha256:").map(|start| quote(&image[start..])))
            .with_evidence("pod", format_args!("{}/{}", text(&metadata["namespace"]), text(&metadata["name"])))
            .with_evidence("node", &self.node.name)
            .with_evidence("runtime class", self.pod["spec"]["runtimeClassName"].as_str().unwrap_or("none"))
            .with_evidence("kernel", quote(&format!("{} {}", kernel.release, kernel.version)))
            .with_evidence("landlock", landlock)
            .with_evidence("seccomp", "the allow-list refused a test call")
            .with_evidence("user", format_args!("uid {}, with no capabilities", USER.uid))
            .with_evidence("variables", quote(&variables.join(" ")))
            .with_evidence(
                "vouched for by",
                "the supervisor, from inside the pod: kernel, user, filter, network and processes. The API server: \
                 node, runtime, image, volumes and resource limits. Nothing was seen from the node itself",
            )
    }

    /// The first process's own, without those that Kubernetes, the runtime or a webhook has added.
    fn image_variables(&self) -> Vec<(String, String)> {
        let all = self.facts.env.iter().filter_map(|variable| variable.to_str()?.split_once('='));
        let is_added = |name: &str| {
            name.starts_with("KUBERNETES_")
                || ["HOME", "HOSTNAME"].contains(&name)
                || admission::has_variable(self.pod, name)
        };
        all.filter(|(name, _)| !is_added(name))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    pub(crate) fn environment(&self) -> Environment {
        let (home, temporary) = (Path::new(SCRATCH[1]), Path::new("/tmp"));
        Environment::new(self.admitted, &self.image_variables(), PATH, "sandbox", home, temporary)
    }
}
