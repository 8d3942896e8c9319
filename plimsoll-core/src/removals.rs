//! Sandboxes that are being taken down, after their callers have had their results.

use tokio::sync::watch;

/// Clones share their count.
#[derive(Clone, Default)]
pub(crate) struct Removals(watch::Sender<usize>);

/// Counts down, also if the executor drops the task.
struct Pending(watch::Sender<usize>);

impl Removals {
    pub(crate) fn start(&self, removal: impl Future<Output = crate::Result<()>> + Send + 'static) {
        self.0.send_modify(|count| *count += 1);
        let pending = Pending(self.0.clone());
        tokio::spawn(async move {
            if let Err(error) = removal.await {
                // The next start clears what is left.
                tracing::warn!(reason = ?error.to_string(), "could not remove a sandbox");
            }
            drop(pending);
        });
    }

    pub(crate) async fn finished(&self) {
        let _ = self.0.subscribe().wait_for(|count| *count == 0).await;
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
