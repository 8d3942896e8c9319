use std::path::Path;
use std::sync::Arc;

use plimsoll_core::{Runner, Sandbox};
use tempfile::TempDir;

use crate::{Footprint, open_folder};

/// A backend with a state folder of its own, and what the host held before it.
pub struct Watched {
    /// Runs on that backend alone.
    pub sandbox: Runner,
    state: TempDir,
    before: Footprint,
}

impl Watched {
    /// `make` is given the state folder.
    pub fn new(make: impl FnOnce(&Path) -> Arc<dyn Sandbox>) -> Watched {
        let state = open_folder();
        let backend = make(state.path());
        let sandbox = Runner::new(backend.tier()).backend(backend);
        Watched { sandbox, before: Footprint::take(state.path()), state }
    }

    /// What the host holds now.
    pub fn footprint(&self) -> Footprint {
        Footprint::take(self.state.path())
    }

    /// Whether the host holds nothing that it did not before.
    pub fn is_clean(&self) -> bool {
        self.footprint().is_within(&self.before)
    }

    /// Waits for the removals that are under way, and panics if anything is left.
    pub async fn assert_clean(&self) {
        self.sandbox.drain().await;
        assert!(self.is_clean(), "{:?}", self.footprint());
    }
}
