//! The digests of one command, and its last line in the log.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use plimsoll_core::internal::{CommandAudit, Direction, lock};
use plimsoll_core::{ExecutionResult, Result};

use super::files::Listings;
use super::log_writer::LogWriter;
use crate::audit::{Digests, Run};
use crate::digest::Hasher;

pub(super) struct CommandDigests {
    run: Run,
    log: Arc<LogWriter>,
    listings: Arc<Listings>,
    streams: [Mutex<Hasher>; 3],
    is_closed: AtomicBool,
}

impl CommandDigests {
    pub(super) fn new(run: Run, log: Arc<LogWriter>, listings: Arc<Listings>) -> CommandDigests {
        CommandDigests { run, log, listings, streams: Default::default(), is_closed: false.into() }
    }

    fn close(&self, result: Option<&ExecutionResult>) -> Result<()> {
        if self.is_closed.swap(true, Relaxed) {
            return Ok(());
        }
        let Listings { put, got } = &*self.listings;
        let [stdin, stdout, stderr] = self.streams.each_ref().map(|stream| lock(stream).digest());
        let [files_in, files_out] = [put, got].map(|listing| lock(listing).digest());
        let digests = Digests { stdin, stdout, stderr, files_in, files_out };
        self.log.append(&self.run.ended(result, digests), false)
    }
}

impl CommandAudit for CommandDigests {
    fn saw(&self, direction: Direction, bytes: &[u8]) {
        lock(&self.streams[direction as usize]).add(bytes);
    }

    fn finish(&self, result: &ExecutionResult) -> Result<()> {
        self.close(Some(result))
    }
}

impl Drop for CommandDigests {
    fn drop(&mut self) {
        if let Err(error) = self.close(None) {
            tracing::error!(id = self.run.id, reason = ?error.to_string(), "unlogged");
        }
    }
}
