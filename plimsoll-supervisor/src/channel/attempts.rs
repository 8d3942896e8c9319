//! The failed system calls of one command or cell, kept in bounded memory until it ends.

use std::collections::VecDeque;

use plimsoll_core::{Note, NoteKind};

use crate::wire::{Attempt, MAX_TRACED_BYTES, TraceEvent};

/// Of each [`Relevance`]. The oldest give way.
const MAX_KEPT: usize = 512;

/// Tells what the wall denied from what failed anyway. An attempt is hostile input.
pub(crate) trait Explainer: Send + Sync {
    /// It does not block. `None` if the attempt can never get a note.
    fn relevance(&self, attempt: &Attempt) -> Option<Relevance>;

    /// It may block. The attempts come with their processes, the likely ones first, and the newest of those first.
    fn explain(&self, attempts: &[(i32, Attempt)]) -> Vec<Note>;
}

/// A build makes thousands of unlikely attempts, and they must not push a likely one out.
#[derive(Clone, Copy)]
pub(crate) enum Relevance {
    Likely,
    Unlikely,
}

#[derive(Default)]
pub(super) struct Attempts {
    kept: [VecDeque<(i32, Attempt)>; 2],
    why_untraced: Option<i32>,
}

impl Attempts {
    pub(super) fn add(&mut self, event: TraceEvent, explainer: &dyn Explainer) {
        match event {
            TraceEvent::Failed { process, attempt } => {
                let size = match &attempt {
                    Attempt::Path { path, .. } => path.as_os_str().len(),
                    Attempt::Resolve { name: text } | Attempt::Connect { address: text } => text.len(),
                    Attempt::Call { .. } => 0,
                };
                if size <= MAX_TRACED_BYTES && let Some(relevance) = explainer.relevance(&attempt) {
                    let kept = &mut self.kept[relevance as usize];
                    kept.truncate(MAX_KEPT - 1);
                    kept.push_front((process, attempt));
                }
            }
            TraceEvent::Found { process, name } => self.forget(process, |attempt| {
                matches!(attempt, Attempt::Path { path, is_write: false, .. } if path.file_name() == Some(&name))
            }),
            TraceEvent::Succeeded { process } => self.forget(process, |_| true),
            TraceEvent::Untraced { errno } => self.why_untraced = Some(errno),
        }
    }

    pub(super) fn clear(&mut self) {
        self.kept = Default::default();
    }

    /// Takes what has been kept.
    pub(super) fn take(&mut self) -> Attempts {
        Attempts { kept: std::mem::take(&mut self.kept), why_untraced: self.why_untraced }
    }

    /// It may block.
    pub(super) fn explain(self, explainer: &dyn Explainer) -> Vec<Note> {
        let Some(errno) = self.why_untraced else {
            return explainer.explain(&Vec::from_iter(self.kept.into_iter().flatten()));
        };
        let cause = std::io::Error::from_raw_os_error(errno);
        let text = format!(
            "what the wall denied is not known, since this host does not allow ptrace: {cause}. The kernel and vm \
             tiers do not need that of the host"
        );
        vec![Note::new(NoteKind::UNEXPLAINED, text)]
    }

    fn forget(&mut self, process: i32, is_meant: impl Fn(&Attempt) -> bool) {
        for kept in &mut self.kept {
            kept.retain(|(own, attempt)| *own != process || !is_meant(attempt));
        }
    }
}
