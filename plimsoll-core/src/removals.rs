//! Sandboxes that are being taken down, after their callers have had their results.

use std::collections::BTreeSet;

use tokio::sync::watch;

/// The numbers of those under way, and the next to give out. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Removals(watch::Sender<(BTreeSet<u64>, u64)>);

/// Strikes its number off, also if the executor drops the task.
struct Pending(Removals, u64);

impl Removals {
    /// Without an executor, the removal is dropped, which kills its sandbox too.
    pub(crate) fn start(&self, removal: impl Future<Output = ()> + Send + 'static) {
        let Ok(executor) = tokio::runtime::Handle::try_current() else { return };
        let pending = self.pending();
        executor.spawn(async move {
            removal.await;
            drop(pending);
        });
    }

    /// For a value whose `Drop` blocks. Without an executor to hold up, it is dropped here.
    pub(crate) fn drop_in_background(&self, value: impl Send + 'static) {
        let Ok(executor) = tokio::runtime::Handle::try_current() else { return };
        let in_order = (value, self.pending());
        executor.spawn_blocking(move || drop(in_order));
    }

    fn pending(&self) -> Pending {
        let mut pending = Pending(self.clone(), 0);
        self.0.send_modify(|(under_way, next)| {
            pending.1 = std::mem::replace(next, *next + 1);
            under_way.insert(pending.1);
        });
        pending
    }

    /// Waits for those that have begun so far.
    pub(crate) async fn finished(&self) {
        let later = self.0.borrow().1;
        let _ = self
            .0
            .subscribe()
            .wait_for(|(under_way, _)| under_way.range(..later).next().is_none())
            .await;
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.0.send_modify(|(under_way, _)| _ = under_way.remove(&self.1));
    }
}
