use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use plimsoll_core::internal::lock;
use plimsoll_core::{Error, ErrorKind, Result};

use crate::cgroup::Cgroup;
use crate::launch::run_blocking;
use crate::runtime::Runtime;
use crate::state::StateFolder;

/// All that a sandbox holds on the host. Removing it blocks, so that never happens on the executor.
#[derive(Debug, Default)]
pub(crate) struct Remains {
    parts: Arc<Mutex<Parts>>,
    handed_over: AtomicBool,
}

#[derive(Debug, Default)]
pub(crate) struct Parts {
    pub(crate) runtime: Option<Runtime>,
    pub(crate) cgroup: Option<Cgroup>,
    pub(crate) folder: Option<StateFolder>,
    /// Kept, so that whoever closes the sandbox hears of it, whoever tried to remove it.
    failure: Option<Error>,
}

/// Removes the parts wherever it is dropped.
struct Removal(Arc<Mutex<Parts>>);

impl Remains {
    pub(crate) fn parts(&self) -> MutexGuard<'_, Parts> {
        lock(&self.parts)
    }

    /// Returns once all is gone, whoever removed it.
    pub(crate) async fn remove(&self) -> Result<()> {
        let removal = Removal(self.parts.clone());
        let removed = run_blocking(move || removal.carry_out()).await;
        self.handed_over.store(true, Ordering::Relaxed);
        removed
    }

    /// Kills the sandbox now, and leaves the rest to another thread.
    pub(crate) fn abandon(&self) {
        if self.handed_over.swap(true, Ordering::Relaxed) {
            return;
        }
        // If the lock is taken, so is the job.
        let Ok(held) = self.parts.try_lock() else { return };
        let Some(()) = held.runtime.as_ref().map(Runtime::hang_up).or(held.anything()) else {
            return;
        };
        drop(held);
        let removal = Removal(self.parts.clone());
        // An executor that shuts down waits for its blocking work, or else drops it, which does it too.
        match tokio::runtime::Handle::try_current() {
            Ok(executor) => drop(executor.spawn_blocking(move || drop(removal))),
            Err(_) => drop(
                std::thread::Builder::new()
                    .name("plimsoll-cleanup".into())
                    .spawn(move || drop(removal)),
            ),
        }
    }
}

impl Removal {
    fn carry_out(&self) -> Result<()> {
        lock(&self.0).remove()
    }
}

impl Drop for Removal {
    fn drop(&mut self) {
        // It finds nothing left if it was carried out already. The next sweep retries a failure.
        let _ = self.carry_out();
    }
}

impl Drop for Remains {
    fn drop(&mut self) {
        self.abandon();
    }
}

impl Parts {
    fn anything(&self) -> Option<()> {
        (self.cgroup.is_some() || self.folder.is_some()).then_some(())
    }

    /// In this order, since a process keeps its cgroup busy and can refill its folder.
    fn remove(&mut self) -> Result<()> {
        let outcomes = [
            ("end the sandbox's process", self.runtime.take().map(|mut runtime| runtime.end())),
            ("remove the sandbox's cgroup", self.cgroup.take().map(|mut cgroup| cgroup.remove())),
            ("remove the sandbox's folder", self.folder.take().map(|mut folder| folder.remove())),
        ];
        for (step, outcome) in outcomes {
            if let Some(Err(cause)) = outcome {
                let message = format!("cannot {step}: {cause}");
                tracing::warn!(reason = ?message, "could not remove a sandbox");
                self.failure
                    .get_or_insert(Error::new(ErrorKind::SetupFailed, message).with_source(cause));
            }
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}
