//! Clean-up that goes on after a caller has had its result.

use std::collections::BTreeSet;

use tokio::sync::watch;

/// The tasks that are under way. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct TeardownTasks(watch::Sender<State>);

#[derive(Default)]
struct State {
    running: BTreeSet<u64>,
    next_number: u64,
}

/// Counts its task as finished when it is dropped, which also happens if the executor drops the task.
struct Running {
    tasks: TeardownTasks,
    number: u64,
}

impl TeardownTasks {
    /// Without an executor, the task is dropped, which kills its sandbox too.
    pub(crate) fn start(&self, task: impl Future<Output = ()> + Send + 'static) {
        let Ok(executor) = tokio::runtime::Handle::try_current() else { return };
        let running = self.register();
        executor.spawn(async move {
            task.await;
            drop(running);
        });
    }

    /// For a value whose `Drop` blocks. Without an executor to hold up, it is dropped here.
    pub(crate) fn drop_in_background(&self, value: impl Send + 'static) {
        let Ok(executor) = tokio::runtime::Handle::try_current() else { return };
        // A tuple drops its fields in order, so the task counts until `value` is gone.
        let both = (value, self.register());
        executor.spawn_blocking(move || drop(both));
    }

    /// Waits for those that have begun so far.
    pub(crate) async fn finished(&self) {
        let later = self.0.borrow().next_number;
        let are_done = |state: &State| state.running.range(..later).next().is_none();
        // It fails only if the sender is gone, and `self` is the sender.
        let _ = self.0.subscribe().wait_for(are_done).await;
    }

    fn register(&self) -> Running {
        let mut number = 0;
        self.0.send_modify(|state| {
            number = state.next_number;
            state.next_number += 1;
            state.running.insert(number);
        });
        Running { tasks: self.clone(), number }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.tasks.0.send_modify(|state| _ = state.running.remove(&self.number));
    }
}
