//! What follows when a sandbox fails the second check. Nothing has run, so in a cluster another node is tried.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::hooks::SandboxAudit;
use crate::isolation::{Node, Note, NoteKind, Placement};
use crate::message;
use crate::os::run_blocking;
use crate::resolve::Resolved;

/// Each costs a launch.
const MAX_REFUSED_NODES: usize = 5;

pub(super) struct NodeChoice<'a> {
    spec: &'a Resolved,
    audit: Option<&'a Arc<dyn SandboxAudit>>,
    /// Each with its node's name.
    refusals: Vec<(String, Error)>,
}

impl<'a> NodeChoice<'a> {
    pub(super) fn new(spec: &'a Resolved, audit: Option<&'a Arc<dyn SandboxAudit>>) -> Self {
        NodeChoice { spec, audit, refusals: Vec::new() }
    }

    pub(super) fn placement(&self) -> Placement {
        Placement {
            only: self.audit.and_then(|audit| audit.accepted_nodes()),
            avoided: self.refusals.iter().map(|(node, _)| node.clone()).collect(),
        }
    }

    /// Logs the refusal of a sandbox on `node`. It fails if there is to be no further try.
    pub(super) async fn try_another(&mut self, node: Option<&Node>, refusal: Error) -> Result<()> {
        let place = node.map(|node| format!(" on the node {:?}", node.name)).unwrap_or_default();
        let message = message![format!("at launch{place}, "), refusal.message()];
        let refusal = Error::from_message(refusal.kind(), message).nothing_ran();
        let Some(node) = node.filter(|_| self.refusals.len() + 1 < MAX_REFUSED_NODES) else {
            return Err(self.explain(refusal));
        };
        tracing::warn!(node = node.name, reason = ?refusal.to_string(), "refused a node");
        if let Some(audit) = self.audit.cloned() {
            let (floor, logged) = (self.spec.floor.clone(), refusal.clone());
            // A downgrade must not be passed over without a record.
            let written = run_blocking(move || audit.refused(&floor, &logged)).await;
            written.map_err(|unlogged| refusal.clone().also(&unlogged))?;
        }
        self.refusals.push((node.name.clone(), refusal));
        Ok(())
    }

    /// The error of the last try, after the refusals that led to it.
    pub(super) fn explain(&self, last: Error) -> Error {
        let mut all = self.refusals.iter().map(|(_, refusal)| refusal).chain([&last]);
        let first = all.next().unwrap_or(&last).clone();
        all.fold(first, Error::also)
    }

    pub(super) fn into_notes(self) -> Vec<Note> {
        let note = |(_, refusal)| {
            let text = format!("a first sandbox was refused, and ran nothing: {refusal}");
            Note::new(NoteKind::NODE_REFUSED, text)
        };
        self.refusals.into_iter().map(note).collect()
    }
}
