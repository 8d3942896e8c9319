//! What the API server says of a node, and whether the scheduler could put a pod there.

use plimsoll_core::internal::Node;
use serde_json::Value;

use crate::api::{items, quote, text};

/// A node that is made again under the same name has another uid.
pub(crate) fn describe(node: &Value) -> Node {
    let info = &node["status"]["nodeInfo"];
    let parts = [
        ("kernel", &info["kernelVersion"]),
        ("runtime", &info["containerRuntimeVersion"]),
        ("system", &info["osImage"]),
        ("uid", &node["metadata"]["uid"]),
    ];
    let parts = parts.map(|(name, value)| (name.into(), quote(text(value))));
    Node { name: text(&node["metadata"]["name"]).into(), parts: parts.into() }
}

/// By its selector, its required affinity and its tolerations. Room and other pods do not count, since they change.
pub(crate) fn can_hold(node: &Value, pod: &Value) -> bool {
    let (spec, labels) = (&pod["spec"], &node["metadata"]["labels"]);
    let mut selector = spec["nodeSelector"].as_object().into_iter().flatten();
    let required =
        &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let fits = |term: &Value| {
        let on_labels =
            items(&term["matchExpressions"]).iter().map(|rule| (rule, &labels[text(&rule["key"])]));
        let on_name =
            items(&term["matchFields"]).iter().map(|rule| (rule, &node["metadata"]["name"]));
        let rules = Vec::from_iter(on_labels.chain(on_name));
        !rules.is_empty() && rules.into_iter().all(|(rule, value)| holds(rule, value))
    };
    let is_tolerated = |taint: &Value| {
        taint["effect"] == "PreferNoSchedule"
            || items(&spec["tolerations"]).iter().any(|toleration| tolerates(toleration, taint))
    };
    selector.all(|(key, value)| labels[key] == *value)
        && (required.is_null() || items(&required["nodeSelectorTerms"]).iter().any(fits))
        && items(&node["spec"]["taints"]).iter().all(is_tolerated)
}

fn holds(rule: &Value, value: &Value) -> bool {
    let number = |value| text(value).parse::<i64>().ok();
    let numbers = number(value).zip(number(&rule["values"][0]));
    match text(&rule["operator"]) {
        "In" => items(&rule["values"]).contains(value),
        "NotIn" => !items(&rule["values"]).contains(value),
        "Exists" => !value.is_null(),
        "DoesNotExist" => value.is_null(),
        "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
        // The node is then tested, and the scheduler decides.
        _ => true,
    }
}

fn tolerates(toleration: &Value, taint: &Value) -> bool {
    let covers = |key| [text(&taint[key]), ""].contains(&text(&toleration[key]));
    covers("key")
        && covers("effect")
        && (toleration["operator"] == "Exists"
            || text(&toleration["value"]) == text(&taint["value"]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn selectors_affinity_and_taints_decide_where_a_pod_can_go() {
        let node = json!({
            "metadata": {"name": "a", "labels": {"pool": "sandbox", "cores": "8"}},
            "spec": {"taints": [{"key": "sandbox", "value": "yes", "effect": "NoSchedule"}]},
        });
        let any = json!([{"operator": "Exists"}]);
        let with_rule = |kind: &str, key, operator, value| {
            let term = json!({kind: [{"key": key, "operator": operator, "values": [value]}]});
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
            json!({"tolerations": any, "affinity": {"nodeAffinity": required}})
        };
        for (spec, expected) in [
            (json!({}), false),
            (json!({"tolerations": [{"key": "sandbox", "value": "yes"}]}), true),
            (json!({"tolerations": [{"key": "sandbox", "value": "no"}]}), false),
            (
                json!({"tolerations": [{"key": "sandbox", "operator": "Exists", "effect": "NoExecute"}]}),
                false,
            ),
            (json!({"tolerations": any, "nodeSelector": {"pool": "sandbox"}}), true),
            (json!({"tolerations": any, "nodeSelector": {"pool": "web"}}), false),
            (with_rule("matchExpressions", "cores", "Gt", "4"), true),
            (with_rule("matchExpressions", "cores", "Lt", "4"), false),
            (with_rule("matchExpressions", "zone", "NotIn", "x"), true),
            (with_rule("matchFields", "metadata.name", "In", "b"), false),
        ] {
            assert_eq!(super::can_hold(&node, &json!({"spec": spec})), expected, "{spec}");
        }
    }
}
