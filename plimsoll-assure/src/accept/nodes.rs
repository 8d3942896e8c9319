//! In a cluster, a class is tested on each node that it can land on.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use plimsoll_core::Sandbox;
use plimsoll_core::internal::run_blocking;

use super::context::OnNode;
use crate::report::Subject;

/// Where to test `backend`: on this host, or on each of its nodes. The error says why there is no place.
pub(super) async fn places(
    backend: &Arc<dyn Sandbox>,
    class: &str,
    state_dir: PathBuf,
) -> Result<Vec<Option<OnNode>>, String> {
    // The test itself says why a backend cannot declare.
    if !backend.declare().await.is_ok_and(|declared| declared.is_in_cluster()) {
        return Ok(vec![None]);
    }
    let nodes = backend.nodes().await.map_err(|error| error.to_string())?;
    let names: BTreeSet<_> = nodes.iter().map(|node| Some(node.name.clone())).collect();
    let (class, name) = (class.to_owned(), backend.name().to_owned());
    // A node that is not tested now must not serve on the strength of an earlier test.
    let forget_others = move || {
        let earlier =
            Subject { class: &class, backend: &name, node: None }.latest_on_nodes(&state_dir);
        let mut others = earlier.iter().filter(|report| !names.contains(&report.node));
        Ok(others
            .try_for_each(|report| std::fs::remove_file(report.subject().latest_path(&state_dir))))
    };
    let forgotten = run_blocking(forget_others).await.map_err(|error| error.to_string())?;
    forgotten
        .map_err(|cause| format!("cannot withdraw the report on a node that is gone: {cause}"))?;
    if nodes.is_empty() {
        return Err("no node fits its pods' selectors and tolerations".into());
    }
    let administrators = match backend.administrators().await {
        Ok(all) => {
            let names: BTreeSet<_> = all.into_iter().map(|one| one.name).collect();
            let names = Vec::from_iter(names).join(", ");
            format!("By RBAC, these can change RuntimeClasses or nodes: {names}.")
        }
        Err(error) => {
            format!("Who can change RuntimeClasses or nodes is not known, since {error}.")
        }
    };
    let on_node = |node| Some(OnNode { node, administrators: administrators.clone() });
    Ok(nodes.into_iter().map(on_node).collect())
}
