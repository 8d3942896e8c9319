//! The pod that is asked for. It passes the Restricted Pod Security Standard.

use std::time::Duration;

use plimsoll_core::backend::Limits;
use plimsoll_core::internal::Placement;
use plimsoll_core::{Error, ErrorKind, Result, Tier};
use plimsoll_supervisor::mounts::{self, ALIASES, SCRATCH_ROOT, USER};
use serde_json::{Value, json};

use crate::api::{items, labels};
use crate::program;
use crate::settings::Settings;
use crate::template::Template;

pub(crate) const CONTAINER: &str = "sandbox";
/// More than a sandbox can spend starting and waiting in a pool.
const TIME_IN_POOL: Duration = Duration::from_secs(3600);
/// The supervisor is built for the caller's own CPU architecture.
const ARCHITECTURE: &str = if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" };

pub(crate) struct Manifest(pub(crate) Value);

pub(crate) fn security_context() -> Value {
    json!({
        "runAsNonRoot": true,
        "runAsUser": USER.uid,
        "runAsGroup": USER.gid,
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

/// The container's limit, with what Plimsoll's processes and gVisor take for themselves.
pub(crate) fn memory_limit(settings: &Settings, limits: &Limits) -> u64 {
    limits.memory() + if settings.tier() == Tier::Kernel { 64 << 20 } else { 8 << 20 }
}

impl Manifest {
    pub(crate) fn new(
        name: &str,
        settings: &Settings,
        template: &Template,
        limits: &Limits,
        lifetime: Duration,
    ) -> Manifest {
        let mut mounts = vec![
            json!({"name": "supervisor", "mountPath": program::FOLDER, "readOnly": true}),
            json!({"name": "scratch", "mountPath": SCRATCH_ROOT}),
        ];
        for (file, _) in mounts::made_up_etc() {
            let path = format!("/etc/{file}");
            mounts.push(
                json!({"name": "supervisor", "mountPath": path, "subPath": file, "readOnly": true}),
            );
        }
        for (path, folder) in ALIASES {
            let folder = folder.rsplit('/').next();
            mounts.push(json!({"name": "scratch", "mountPath": path, "subPath": folder}));
        }
        let sources = program::names().iter().map(|name| json!({"configMap": {"name": name}}));
        let mut container = template.0["spec"]["containers"][0].clone();
        merge(
            &mut container,
            json!({
                "name": CONTAINER,
                "image": settings.image,
                "command": [program::COMMAND, "--pod"],
                "workingDir": "/",
                "securityContext": security_context(),
                "resources": {"limits": {"memory": memory_limit(settings, limits).to_string()}},
                "volumeMounts": mounts,
                // Only the loader writes to the log, and only if it fails.
                "terminationMessagePolicy": "FallbackToLogsOnError",
            }),
        );
        if let Some(millicpus) = limits.millicpus() {
            container["resources"]["limits"]["cpu"] = format!("{millicpus}m").into();
        }
        let mut pod = template.0.clone();
        merge(
            &mut pod,
            json!({
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"name": name, "labels": labels()},
                "spec": {
                    "runtimeClassName": settings.runtime_class,
                    "nodeSelector": {"kubernetes.io/os": "linux", "kubernetes.io/arch": ARCHITECTURE},
                    "restartPolicy": "Never",
                    "activeDeadlineSeconds": (lifetime + TIME_IN_POOL).as_secs(),
                    "terminationGracePeriodSeconds": 1,
                    "automountServiceAccountToken": false,
                    "enableServiceLinks": false,
                    "hostname": "sandbox",
                    "dnsPolicy": "None",
                    "dnsConfig": {"nameservers": ["127.0.0.1"]},
                    "containers": [container],
                    "volumes": [
                        {"name": "supervisor", "projected": {"defaultMode": 0o555, "sources": Vec::from_iter(sources)}},
                        {"name": "scratch", "emptyDir": {"medium": "Memory", "sizeLimit": limits.disk().to_string()}},
                    ],
                },
            }),
        );
        Manifest(pod)
    }

    /// Narrows the template's own affinity. The `suspects` are used only if no other node has room.
    pub(crate) fn place(&mut self, placement: &Placement, suspects: &[String]) -> Result<()> {
        // A requirement on a field takes only one value.
        let field = |operator, node| json!({"key": "metadata.name", "operator": operator, "values": [node]});
        let Placement { only, avoided } = placement;
        let choices: Vec<Vec<Value>> = match only {
            Some(only) => only.difference(avoided).map(|node| vec![field("In", node)]).collect(),
            None => vec![avoided.iter().map(|node| field("NotIn", node)).collect()],
        };
        if choices.is_empty() {
            return Err(Error::new(ErrorKind::FloorNotMet, "no other node may be used"));
        }
        if choices != [Vec::<Value>::new()] {
            let terms = &mut self.affinity("requiredDuringSchedulingIgnoredDuringExecution")["nodeSelectorTerms"];
            let own = if items(terms).is_empty() { &[json!({})] } else { items(terms) };
            let narrowed = own.iter().flat_map(|term| {
                choices.iter().map(|choice| {
                    let fields = [items(&term["matchFields"]), choice].concat();
                    json!({"matchExpressions": term["matchExpressions"], "matchFields": fields})
                })
            });
            *terms = narrowed.collect();
        }
        if !suspects.is_empty() {
            let preferred = self.affinity("preferredDuringSchedulingIgnoredDuringExecution");
            let fields = Vec::from_iter(suspects.iter().map(|node| field("NotIn", node)));
            let spared = json!({"weight": 100, "preference": {"matchFields": fields}});
            *preferred = items(preferred).iter().cloned().chain([spared]).collect();
        }
        Ok(())
    }

    fn affinity(&mut self, kind: &str) -> &mut Value {
        &mut self.0["spec"]["affinity"]["nodeAffinity"][kind]
    }
}

/// Where both have a value, and it is not a mapping, `ours` counts.
fn merge(base: &mut Value, ours: Value) {
    match (base, ours) {
        (Value::Object(base), Value::Object(ours)) => {
            for (key, value) in ours {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, ours) => *base = ours,
    }
}
