//! Snapshots of guests that have booted, taken before they were given any plan or code.
//!
//! The second launch of a kind takes one, so a program that launches once never pays for it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use plimsoll_core::internal::lock;
use plimsoll_supervisor::StateFolder;

/// Each takes about 100 MiB of the state folder.
const MAX_KEPT: usize = 6;

/// By kind of machine, the most recently used last.
#[derive(Debug, Default)]
pub(crate) struct Templates(Mutex<VecDeque<(String, Option<Arc<StateFolder>>)>>);

/// How one launch gets its guest.
pub(crate) enum Start {
    Boot,
    BootAndKeep,
    Restore(Arc<StateFolder>),
    /// From the checkpoint of a guest that runs code.
    Fork,
}

impl Templates {
    pub(crate) fn start(&self, kind: &str) -> Start {
        match self.touch(kind, None) {
            None => Start::Boot,
            Some(None) => Start::BootAndKeep,
            Some(Some(template)) => Start::Restore(template),
        }
    }

    pub(crate) fn keep(&self, kind: &str, template: StateFolder) {
        self.touch(kind, Some(Arc::new(template)));
    }

    /// After a restore that failed, the next launch boots.
    pub(crate) fn forget(&self, kind: &str) {
        lock(&self.0).retain(|(known, _)| known != kind);
    }

    /// Returns what was known of `kind` before.
    fn touch(&self, kind: &str, new: Option<Arc<StateFolder>>) -> Option<Option<Arc<StateFolder>>> {
        let mut kinds = lock(&self.0);
        let position = kinds.iter().position(|(known, _)| known == kind);
        let before = position.and_then(|position| kinds.remove(position)).map(|(_, kept)| kept);
        kinds.push_back((kind.into(), before.clone().flatten().or(new)));
        if kinds.len() > MAX_KEPT {
            kinds.pop_front();
        }
        before
    }
}
