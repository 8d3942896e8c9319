//! The pod as the API server admitted it. A webhook may have changed what was asked for.

use plimsoll_core::Result;
use plimsoll_supervisor::confirm;
use serde_json::Value;

use crate::api::{items, text};

const SUFFIXES: [(&str, f64); 13] = [
    ("Ki", (1_u64 << 10) as f64),
    ("Mi", (1_u64 << 20) as f64),
    ("Gi", (1_u64 << 30) as f64),
    ("Ti", (1_u64 << 40) as f64),
    ("Pi", (1_u64 << 50) as f64),
    ("Ei", (1_u64 << 60) as f64),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
];

/// Refuses a pod that shares anything with its node or with another container. The supervisor could not see all of that.
pub(crate) fn check(asked: &Value, admitted: &Value) -> Result<()> {
    let (asked, spec) = (&asked["spec"], &admitted["spec"]);
    let (ours, container) = (&asked["containers"][0], &spec["containers"][0]);
    let lists = ["containers", "initContainers", "ephemeralContainers"];
    let containers: usize = lists.map(|list| items(&spec[list]).len()).iter().sum();
    let shared = ["hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace"];
    let is_ours =
        |volume: &Value| volume["emptyDir"]["medium"] == "Memory" || volume == &asked["volumes"][0];
    confirm([
        (
            containers == 1,
            "the cluster had added a container to the pod: switch sidecar injection off for its namespace",
        ),
        (
            shared.iter().all(|key| spec[key] != true),
            "the cluster had given the pod a namespace of its node's",
        ),
        (
            container["volumeMounts"] == ours["volumeMounts"]
                && items(&spec["volumes"]).iter().all(is_ours),
            "the cluster had changed the pod's volumes: use a service account that no webhook gives credentials to",
        ),
        (
            container["command"] == ours["command"] && items(&container["args"]).is_empty(),
            "the cluster had changed the pod's command",
        ),
        (
            container["securityContext"]["readOnlyRootFilesystem"] == true,
            "the cluster had made the pod's root writable",
        ),
        (
            items(&container["envFrom"]).is_empty(),
            "the cluster had given the pod variables from a Secret or a ConfigMap",
        ),
    ])
}

/// Whether the pod's limit on `resource` is at most this much.
pub(crate) fn is_limited(admitted: &Value, resource: &str, most: f64) -> bool {
    let limit = &admitted["spec"]["containers"][0]["resources"]["limits"][resource];
    // The margin is for rounding alone.
    quantity(text(limit)).is_some_and(|limit| limit <= most * 1.000_001)
}

/// Whether a webhook has added this variable to the container.
pub(crate) fn has_variable(admitted: &Value, name: &str) -> bool {
    items(&admitted["spec"]["containers"][0]["env"]).iter().any(|variable| variable["name"] == name)
}

fn quantity(text: &str) -> Option<f64> {
    let scaled =
        SUFFIXES.iter().find_map(|(suffix, scale)| Some((text.strip_suffix(suffix)?, *scale)));
    let (number, scale) = scaled.unwrap_or((text, 1.0));
    Some(number.parse::<f64>().ok()? * scale)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_pod_that_a_webhook_has_loosened_is_refused() {
        let container = json!({
            "command": ["ours"],
            "securityContext": {"readOnlyRootFilesystem": true},
            "volumeMounts": [],
            "args": null,
            "envFrom": null,
        });
        let volumes = json!([{"projected": {}}, {"emptyDir": {"medium": "Memory"}}]);
        let spec = json!({"containers": [container], "volumes": volumes, "initContainers": null, "hostNetwork": null});
        let asked = json!({"spec": spec});
        super::check(&asked, &asked).unwrap();
        for (place, value) in [
            ("/spec/initContainers", json!([{}])),
            ("/spec/hostNetwork", json!(true)),
            ("/spec/volumes/0", json!({"projected": {"sources": [{"serviceAccountToken": {}}]}})),
            ("/spec/volumes/1", json!({"hostPath": {}})),
            ("/spec/containers/0/volumeMounts", json!([{}])),
            ("/spec/containers/0/command", json!(["theirs"])),
            ("/spec/containers/0/args", json!(["more"])),
            ("/spec/containers/0/envFrom", json!([{}])),
            ("/spec/containers/0/securityContext", json!({})),
        ] {
            let mut admitted = asked.clone();
            *admitted.pointer_mut(place).unwrap() = value;
            assert!(super::check(&asked, &admitted).is_err(), "{place}");
        }
    }

    #[test]
    fn a_limit_counts_in_any_of_its_spellings() {
        for (written, is_within) in
            [("1Gi", true), ("1073741824", true), ("1e9", true), ("1100M", false), ("", false)]
        {
            let pod =
                json!({"spec": {"containers": [{"resources": {"limits": {"memory": written}}}]}});
            assert_eq!(
                super::is_limited(&pod, "memory", f64::from(1 << 30)),
                is_within,
                "{written}"
            );
        }
    }
}
