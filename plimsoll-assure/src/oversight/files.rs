//! Digests the files that move into and out of one sandbox, as they move.

use std::path::Path;
use std::sync::{Arc, Mutex};

use plimsoll_core::internal::{Direction, FileAudit, lock};

use crate::digest::Hasher;

/// The regular files that have moved so far, in that order.
#[derive(Default)]
pub(super) struct Listings {
    pub(super) put: Mutex<Hasher>,
    pub(super) got: Mutex<Hasher>,
}

pub(super) struct FileDigest {
    pub(super) listings: Arc<Listings>,
    pub(super) direction: Direction,
    pub(super) content: Hasher,
}

impl FileAudit for FileDigest {
    fn saw(&mut self, bytes: &[u8]) {
        self.content.add(bytes);
    }

    fn finish(self: Box<Self>, name: &Path) {
        let listing = match self.direction {
            Direction::In => &self.listings.put,
            Direction::Out | Direction::Err => &self.listings.got,
        };
        lock(listing).list(&self.content, name);
    }
}
