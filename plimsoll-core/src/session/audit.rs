//! One command's entry in the audit log. Writing it can block for seconds, so the executor never does.

use std::sync::Arc;

use super::teardown::TeardownTasks;
use crate::error::Result;
use crate::hooks::{CommandAudit, Direction};
use crate::os::run_blocking;
use crate::outcome::ExecutionResult;

/// Without a policy it is empty, and does nothing.
pub(crate) struct PendingAudit {
    pub(crate) hook: Option<Arc<dyn CommandAudit>>,
    pub(crate) background: TeardownTasks,
}

/// Writes its line wherever it is dropped, since an executor that shuts down drops its work.
struct LastLine {
    hook: Arc<dyn CommandAudit>,
    result: ExecutionResult,
}

impl PendingAudit {
    pub(crate) fn saw(&self, direction: Direction, bytes: &[u8]) {
        if let Some(hook) = &self.hook {
            hook.saw(direction, bytes);
        }
    }

    pub(crate) async fn finish(&mut self, result: &mut ExecutionResult) -> Result<()> {
        let Some(hook) = self.hook.take() else { return Ok(()) };
        let line = LastLine { hook, result: result.without_content() };
        run_blocking(move || line.hook.finish(&line.result)).await
    }

    /// For a command that was dropped, so that nobody waits.
    pub(crate) fn finish_in_background(&mut self, result: &mut ExecutionResult) {
        if let Some(hook) = self.hook.take() {
            self.background.drop_in_background(LastLine { hook, result: result.without_content() });
        }
    }

    /// For a command that did not start. Its line comes before that of the refusal.
    pub(crate) async fn abandon(mut self) {
        if let Some(hook) = self.hook.take() {
            // The policy reports its own failure.
            let _ = tokio::task::spawn_blocking(move || drop(hook)).await;
        }
    }
}

impl Drop for PendingAudit {
    fn drop(&mut self) {
        if let Some(hook) = self.hook.take() {
            self.background.drop_in_background(hook);
        }
    }
}

impl Drop for LastLine {
    fn drop(&mut self) {
        if let Err(error) = self.hook.finish(&self.result) {
            tracing::error!(id = self.result.id(), reason = ?error.to_string(), "unlogged");
        }
    }
}
