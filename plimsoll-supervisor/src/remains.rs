use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

pub(crate) use plimsoll_core::internal::lock;
use plimsoll_core::{Error, ErrorKind, Result};

use crate::cgroup::Cgroup;
use crate::launch::off_executor;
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
}

impl Remains {
    pub(crate) fn parts(&self) -> MutexGuard<'_, Parts> {
        lock(&self.parts)
    }

    /// Returns once all is gone, whoever removed it.
    pub(crate) async fn remove(&self) -> Result<()> {
        let parts = self.parts.clone();
        let removed = off_executor(move || lock(&parts).remove()).await;
        self.handed_over.store(true, Ordering::Relaxed);
        removed
    }

    /// Kills the sandbox now, and leaves the rest to a thread that needs no executor.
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
        let parts = self.parts.clone();
        let thread = std::thread::Builder::new().name("plimsoll-cleanup".into());
        if thread.spawn(move || lock(&parts).remove()).is_err() {
            // What cannot be removed now is swept at the next start.
            let _ = self.parts().remove();
        }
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
        outcomes.into_iter().try_for_each(|(step, outcome)| {
            outcome.unwrap_or(Ok(())).map_err(|cause| {
                let message = format!("cannot {step}: {cause}");
                Error::new(ErrorKind::SetupFailed, message).with_source(cause)
            })
        })
    }
}
