//! The caller's pod template. It can say where a pod goes, and nothing about its wall.

use std::path::Path;

use plimsoll_core::internal::read_settings;
use plimsoll_core::{Error, Result};
use serde_json::Value;

use crate::api::{items, quote};

/// Each place, with the keys that it may have. The API server judges their values.
const KEYS: [(&str, &[&str]); 5] = [
    ("", &["apiVersion", "kind", "metadata", "spec"]),
    ("/metadata", &["annotations", "labels", "name"]),
    (
        "/spec",
        &[
            "affinity",
            "containers",
            "imagePullSecrets",
            "nodeSelector",
            "priorityClassName",
            "schedulerName",
            "serviceAccountName",
            "tolerations",
            "topologySpreadConstraints",
        ],
    ),
    ("/spec/containers/0", &["imagePullPolicy", "name", "resources"]),
    ("/spec/containers/0/resources", &["requests"]),
];
/// Plimsoll adds to these.
const MAPPINGS: [&str; 5] = [
    "/metadata/labels",
    "/spec/nodeSelector",
    "/spec/affinity",
    "/spec/affinity/nodeAffinity",
    "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution",
];

/// A Pod, of which every place in [`KEYS`] and [`MAPPINGS`] is a mapping or is missing.
#[derive(Debug, Default)]
pub(crate) struct Template(pub(crate) Value);

impl Template {
    /// It blocks.
    pub(crate) fn read(path: &Path) -> Result<Template> {
        let text = read_settings(path).map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into());
        let parsed = text.map_err(|cause| cause.to_string()).and_then(Template::parse);
        parsed.map_err(|why| Error::invalid(format!("cannot use the pod template {path:?}: {why}")))
    }

    fn parse(text: String) -> Result<Template, String> {
        // The first line of its error has the place, and the rest repeats the file.
        let pod: Value = serde_saphyr::from_str(&text)
            .map_err(|cause| quote(cause.to_string().lines().next().unwrap_or_default()))?;
        let found = |place| pod.pointer(place).filter(|value| !value.is_null());
        let name = |place: &str| format!("pod{}", place.replace("/0", "[0]").replace('/', "."));
        for place in KEYS.map(|(place, _)| place).into_iter().chain(MAPPINGS) {
            if found(place).is_some_and(|value| !value.is_object()) {
                return Err(format!("{} must be a mapping", name(place)));
            }
        }
        for (place, allowed) in KEYS {
            let mut keys = found(place).and_then(Value::as_object).into_iter().flatten();
            if let Some((key, _)) = keys.find(|(key, _)| !allowed.contains(&key.as_str())) {
                let allowed = allowed.join(", ");
                return Err(format!("{} cannot have {key:?}: use only {allowed}", name(place)));
            }
        }
        if found("/spec/containers").is_some_and(|list| items(list).len() != 1) {
            return Err("pod.spec.containers must list one container".into());
        }
        Ok(Template(pod))
    }
}

#[cfg(test)]
mod tests {
    use super::Template;

    #[test]
    fn a_template_cannot_touch_the_wall_or_break_what_is_added_to_it() {
        for (text, cause) in [
            ("spec: {hostNetwork: true}", "cannot have \"hostNetwork\""),
            ("spec: {containers: [{securityContext: {}}]}", "containers[0] cannot have"),
            ("spec: {containers: [{resources: {limits: {}}}]}", "use only requests"),
            ("spec: {containers: [{}, {}]}", "one container"),
            ("spec: {containers: {}}", "one container"),
            ("spec: {nodeSelector: [a]}", "pod.spec.nodeSelector must be a mapping"),
            ("just words", "pod must be a mapping"),
            ("spec: [", "line 1"),
        ] {
            let error = Template::parse(text.into()).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
