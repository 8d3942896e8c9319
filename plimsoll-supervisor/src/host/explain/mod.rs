//! Turns the failed system calls of a failed command into notes on what the wall denied.

mod calls;
mod network;
mod paths;
mod probes;
mod watched;

use plimsoll_core::backend::Admitted;
use plimsoll_core::{Explain, Note};

use crate::channel::{Explainer, Relevance};
use crate::wire::{Attempt, Plan};
use paths::View;
pub(crate) use watched::watched;

/// Of each kind.
const MAX_NOTES: usize = 3;

pub(crate) struct WallExplainer {
    view: View,
    network: network::Network,
}

impl WallExplainer {
    pub(crate) fn new(admitted: &Admitted, plan: &Plan, is_private: bool) -> Option<WallExplainer> {
        let looks_at_host = admitted.explain()? == Explain::ForCaller;
        let network = network::Network { has_gateway: admitted.gateway().is_some(), looks_at_host };
        Some(WallExplainer { view: View::new(admitted, plan, is_private, looks_at_host), network })
    }
}

impl Explainer for WallExplainer {
    fn relevance(&self, attempt: &Attempt) -> Option<Relevance> {
        match attempt {
            Attempt::Path { path, errno, is_write } => self.view.relevance(path, *errno, *is_write),
            _ => Some(Relevance::Likely),
        }
    }

    fn explain(&self, attempts: &[(i32, Attempt)]) -> Vec<Note> {
        let others = attempts.iter().filter_map(|(_, attempt)| match attempt {
            Attempt::Path { .. } => None,
            Attempt::Resolve { name } => self.network.unresolved(name),
            Attempt::Connect { address } => self.network.unreached(address.parse().ok()?),
            Attempt::Call { number, first, second } => {
                calls::refused((*number).into(), *first, *second, self.view.is_private)
            }
        });
        let mut notes: Vec<Note> = Vec::new();
        for note in self.view.explain(attempts).into_iter().chain(others) {
            let is_repeat = |earlier: &Note| {
                *earlier == note
                    || earlier.kind == note.kind && note.fix.is_some() && earlier.fix == note.fix
            };
            if !notes.iter().any(is_repeat)
                && notes.iter().filter(|earlier| earlier.kind == note.kind).count() < MAX_NOTES
            {
                notes.push(note);
            }
        }
        notes
    }
}
