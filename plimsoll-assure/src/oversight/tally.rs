//! The digests of one command, and its last line in the log.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use plimsoll_core::internal::{CommandAudit, Direction};
use plimsoll_core::{Command, ExecutionResult, Result};

use super::{Journal, Listings, lock};
use crate::audit::{Digests, Run};
use crate::digest::Hasher;

pub(super) struct Open {
    run: Run,
    journal: Arc<Journal>,
    listings: Arc<Listings>,
    streams: [Mutex<Hasher>; 3],
    is_closed: AtomicBool,
}

/// Of the arguments, each followed by a NUL. Variables are left out, since they hold secrets.
pub(super) fn digest(command: &Command) -> String {
    let mut hasher = Hasher::default();
    for word in command.get_argv() {
        hasher.add(word.as_encoded_bytes()).add([0]);
    }
    hasher.digest()
}

impl Open {
    pub(super) fn new(run: Run, journal: Arc<Journal>, listings: Arc<Listings>) -> Open {
        Open { run, journal, listings, streams: Default::default(), is_closed: false.into() }
    }

    fn close(&self, result: Option<&ExecutionResult>) -> Result<()> {
        if self.is_closed.swap(true, Relaxed) {
            return Ok(());
        }
        let Listings { put, got } = &*self.listings;
        let [stdin, stdout, stderr] = self.streams.each_ref().map(|stream| lock(stream).digest());
        let [files_in, files_out] = [put, got].map(|listing| lock(listing).digest());
        let digests = Digests { stdin, stdout, stderr, files_in, files_out };
        self.journal.append(&self.run.ended(result, digests), false)
    }
}

impl CommandAudit for Open {
    fn saw(&self, direction: Direction, bytes: &[u8]) {
        lock(&self.streams[direction as usize]).add(bytes);
    }

    fn finish(&self, result: &ExecutionResult) -> Result<()> {
        self.close(Some(result))
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if let Err(error) = self.close(None) {
            tracing::error!(id = self.run.id, reason = ?error.to_string(), "unlogged");
        }
    }
}
