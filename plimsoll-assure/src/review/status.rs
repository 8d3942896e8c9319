//! Where each class stands today, on each backend that may serve it.

use std::path::PathBuf;
use std::sync::Arc;

use plimsoll_core::internal::{Node, run_blocking};
use plimsoll_core::{Boundary, Result, Sandbox, Tier};

use crate::accept::recording_backend;
use crate::gate;
use crate::policy::{Class, Policy, PolicySnapshot};
use crate::report::{Report, Subject};

pub(super) struct ClassStatus {
    pub(super) class: Class,
    pub(super) backends: Vec<BackendStatus>,
    /// The runtimes and images that it depends on.
    pub(super) places: Vec<(String, PathBuf)>,
}

pub(super) struct BackendStatus {
    pub(super) backend: String,
    pub(super) tier: Tier,
    pub(super) report: Option<Report>,
    pub(super) state: State,
    /// Why it is not `Verified`.
    pub(super) reason: Option<String>,
    /// In a cluster, where the reports are on each node.
    pub(super) nodes: Vec<NodeStatus>,
}

pub(super) struct NodeStatus {
    pub(super) node: Node,
    pub(super) report: Option<Report>,
    pub(super) state: State,
    pub(super) reason: Option<String>,
}

/// Ordered, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Verified,
    Lapsed,
    Untested,
    Failed,
    Unavailable,
}

impl ClassStatus {
    pub(super) async fn find(
        policy: &Policy,
        snapshot: &Arc<PolicySnapshot>,
        class: &Class,
        backends: &[Arc<dyn Sandbox>],
    ) -> Result<ClassStatus> {
        let (owned_policy, owned_class) = (policy.clone(), class.clone());
        let bounds = run_blocking(move || owned_class.bounds_without_secrets(&owned_policy))
            .await
            .map_err(|e| e.to_string());
        let mut asked = Vec::new();
        for backend in
            backends.iter().filter(|b| b.tier() >= class.floor().tier() && class.lists(b.name()))
        {
            let mut declared = match &bounds {
                Ok(bounds) => recording_backend::admission(backend, &bounds.spec).await,
                Err(why) => Err(why.clone()),
            };
            let mut nodes = Vec::new();
            if declared.as_ref().is_ok_and(Boundary::is_in_cluster) {
                match backend.nodes().await {
                    Ok(none) if none.is_empty() => declared = Err("no node fits its pods".into()),
                    Ok(found) => nodes = found,
                    Err(error) => declared = Err(error.to_string()),
                }
            }
            asked.push((backend.name().to_owned(), backend.tier(), declared, nodes));
        }
        asked.sort_by_key(|(_, tier, ..)| *tier);

        let (policy, snapshot, class) = (policy.clone(), snapshot.clone(), class.clone());
        run_blocking(move || {
            let bounds = bounds.unwrap_or_default();
            let mut images = Vec::from_iter(bounds.image().cloned());
            let mut backends = Vec::new();
            let mut places = Vec::new();
            for (backend, tier, declared, nodes) in asked {
                let judge = |declared: &Boundary| {
                    let (report, holds) =
                        gate::standing(&snapshot, &class, &bounds, &backend, declared);
                    let state = match (&report, &holds) {
                        (_, Ok(())) => State::Verified,
                        (Some(report), _) if report.passed => State::Lapsed,
                        (Some(_), _) => State::Failed,
                        (None, _) => State::Untested,
                    };
                    (report, state, holds.err())
                };
                let nodes = Vec::from_iter(declared.iter().flat_map(|declared| {
                    nodes.iter().cloned().map(|node| {
                        let (report, state, reason) =
                            judge(&declared.clone().in_cluster(Some(node.clone())));
                        NodeStatus { node, report, state, reason }
                    })
                }));
                let states = nodes.iter().map(|node| node.state);
                // The gate keeps work off the nodes that are not verified. Without it, the worst one counts.
                let of_nodes =
                    if class.requires_acceptance() { states.min() } else { states.max() };
                let (report, state, reason) = match (&declared, of_nodes) {
                    (_, Some(state)) => (None, state, None),
                    (Ok(declared), None) => judge(declared),
                    (Err(why), None) => {
                        let subject = Subject { class: &class.name, backend: &backend, node: None };
                        let report = subject.latest(&snapshot.state_dir).ok().flatten();
                        (report, State::Unavailable, Some(why.clone()))
                    }
                };
                if let Ok(declared) = declared {
                    places.extend(declared.files().clone());
                    images.extend(
                        declared.image().and_then(|own| policy.images().ok()?.get(own).ok()),
                    );
                }
                backends.push(BackendStatus { backend, tier, report, state, reason, nodes });
            }
            places.extend(images.iter().map(|image| ("an image".into(), image.root().to_owned())));
            Ok(ClassStatus { class, backends, places })
        })
        .await
    }

    /// The weakest verified wall.
    pub(super) fn verified(&self) -> Option<Tier> {
        self.backends.iter().filter(|b| b.state == State::Verified).map(|b| b.tier).min()
    }

    /// Whether work can go to a backend that is not verified.
    pub(super) fn is_exposed(&self) -> bool {
        let is_doubtful =
            |b: &BackendStatus| !matches!(b.state, State::Verified | State::Unavailable);
        !self.class.requires_acceptance() && self.backends.iter().any(is_doubtful)
    }
}

impl State {
    /// Its word on the page, and its class in the style sheet.
    pub(super) fn word(self) -> &'static str {
        match self {
            State::Verified => "verified",
            State::Lapsed => "lapsed",
            State::Failed => "failed",
            State::Untested => "untested",
            State::Unavailable => "unavailable",
        }
    }
}
