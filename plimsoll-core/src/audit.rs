//! One command's entry in the audit log. Writing it can block for seconds, so the executor never does.

use std::sync::Arc;

use crate::internal::{CommandAudit, Direction, run_blocking};
use crate::removals::Removals;
use crate::{ExecutionResult, Result};

/// Without a policy it is empty, and does nothing.
pub(crate) struct PendingAudit {
    pub(crate) tally: Option<Arc<dyn CommandAudit>>,
    pub(crate) background: Removals,
}

/// Writes its line wherever it is dropped, since an executor that shuts down drops its work.
struct LastLine {
    tally: Arc<dyn CommandAudit>,
    result: ExecutionResult,
}

impl PendingAudit {
    pub(crate) fn saw(&self, direction: Direction, bytes: &[u8]) {
        if let Some(tally) = &self.tally {
            tally.saw(direction, bytes);
        }
    }

    pub(crate) async fn finish(&mut self, result: &mut ExecutionResult) -> Result<()> {
        let Some(tally) = self.tally.take() else { return Ok(()) };
        let line = LastLine { tally, result: result.without_content() };
        run_blocking(move || line.tally.finish(&line.result)).await
    }

    /// For a command that was dropped, so that nobody waits.
    pub(crate) fn finish_in_background(&mut self, result: &mut ExecutionResult) {
        if let Some(tally) = self.tally.take() {
            self.background
                .drop_in_background(LastLine { tally, result: result.without_content() });
        }
    }

    /// For a command that did not start. Its line comes before that of the refusal.
    pub(crate) async fn abandon(mut self) {
        if let Some(tally) = self.tally.take() {
            // The tally reports its own failure.
            let _ = tokio::task::spawn_blocking(move || drop(tally)).await;
        }
    }
}

impl Drop for PendingAudit {
    fn drop(&mut self) {
        if let Some(tally) = self.tally.take() {
            self.background.drop_in_background(tally);
        }
    }
}

impl Drop for LastLine {
    fn drop(&mut self) {
        if let Err(error) = self.tally.finish(&self.result) {
            tracing::error!(id = self.result.id(), reason = ?error.to_string(), "unlogged");
        }
    }
}
