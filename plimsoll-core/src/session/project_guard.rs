//! Removes what the code left in a project's git folder, however its session ends.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::teardown::TeardownTasks;
use crate::backend::Instance;
use crate::resolve::Project;

/// A session's handles share it. It acts when the last of them is dropped.
pub(super) struct ProjectGuard {
    pub(super) instance: Arc<dyn Instance>,
    pub(super) project: Project,
    pub(super) teardown: TeardownTasks,
}

/// Acts wherever it is dropped, since an executor that shuts down drops its work.
struct Undo(Project);

/// Call it once the sandbox is closed, since daemons can outlast the last command.
pub(super) async fn undo_redirects(project: Option<Project>) {
    if let Some(undo) = project.map(Undo) {
        // It fails only if the executor has dropped the work, and `undo` with it.
        let _ = spawn_blocking(move || drop(undo)).await;
    }
}

impl Drop for ProjectGuard {
    fn drop(&mut self) {
        // A tuple drops its fields in order, so the code is killed first even if the task never runs.
        let both = (self.instance.clone(), Undo(self.project.clone()));
        self.teardown.start(async move {
            let (instance, undo) = { both };
            let _ = instance.close().await;
            let _ = spawn_blocking(move || drop(undo)).await;
        });
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        for note in self.0.undo_redirects() {
            tracing::warn!(note = ?note.text, "git_redirected");
        }
    }
}
