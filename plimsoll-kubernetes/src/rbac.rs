//! Who may change RuntimeClasses and nodes, according to RBAC.

use std::collections::BTreeMap;

use plimsoll_core::internal::Administrator;
use plimsoll_core::{Error, Result};
use serde_json::Value;

use crate::api::{Api, has_code, items, quote, text};

/// Each with its API group and its resource.
const GUARDED: [(&str, &str, &str); 2] =
    [("RuntimeClasses", "node.k8s.io", "runtimeclasses"), ("nodes", "", "nodes")];
const WRITING: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];

/// Neither belongs to a namespace, so only a ClusterRoleBinding can give a right to them.
pub(crate) async fn administrators(api: &Api) -> Result<Vec<Administrator>> {
    let list =
        async |resource| api.list(&format!("/apis/rbac.authorization.k8s.io/v1/{resource}")).await;
    let listed = tokio::try_join!(list("clusterroles"), list("clusterrolebindings"));
    let (roles, bindings) = listed.map_err(|error| match api.failed("read the roles", &error) {
        refusal if has_code(&error, 403) => Error::new(
            refusal.kind(),
            "the account may not list clusterroles and clusterrolebindings",
        ),
        other => other,
    })?;
    let changes: BTreeMap<_, _> =
        roles.iter().map(|role| (text(&role["metadata"]["name"]), changes(role))).collect();
    let mut found = Vec::new();
    for binding in &bindings {
        let role = text(&binding["roleRef"]["name"]);
        let Some(changes) = changes.get(role).filter(|changes| !changes.is_empty()) else {
            continue;
        };
        for subject in items(&binding["subjects"]) {
            let namespace =
                subject["namespace"].as_str().map(|name| format!("{name}/")).unwrap_or_default();
            found.push(Administrator {
                name: quote(&format!(
                    "{} {namespace}{}",
                    text(&subject["kind"]),
                    text(&subject["name"])
                )),
                changes: changes.clone(),
                through: quote(&format!("the ClusterRole {role}")),
            });
        }
    }
    found.sort();
    found.dedup();
    Ok(found)
}

fn changes(role: &Value) -> String {
    let has = |list: &Value, word: &str| items(list).iter().any(|item| item == word || item == "*");
    let may_change = |(_, group, resource): &&(&str, &str, &str)| {
        items(&role["rules"]).iter().any(|rule| {
            has(&rule["apiGroups"], group)
                && has(&rule["resources"], resource)
                && WRITING.iter().any(|verb| has(&rule["verbs"], verb))
        })
    };
    Vec::from_iter(GUARDED.iter().filter(may_change).map(|(name, ..)| *name)).join(" and ")
}
