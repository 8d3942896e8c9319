//! The one owner of a sandbox's process, cgroup and folder.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use plimsoll_core::backend::async_trait;
use plimsoll_core::internal::{lock, run_blocking};
use plimsoll_core::{Error, ErrorKind, Result};

use crate::channel::Teardown;
use crate::host::cgroup::Cgroup;
use crate::host::process::runtime::Runtime;
use crate::host::state::folders::StateFolder;

/// All that a sandbox holds on the host. Removing it blocks, so that never happens on the executor.
#[derive(Debug, Default)]
pub(crate) struct HostResources {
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

impl HostResources {
    pub(crate) fn parts(&self) -> MutexGuard<'_, Parts> {
        lock(&self.parts)
    }
}

#[async_trait]
impl Teardown for HostResources {
    async fn remove(&self) -> Result<()> {
        let removal = Removal(self.parts.clone());
        let removed = run_blocking(move || removal.run()).await;
        self.handed_over.store(true, Ordering::Relaxed);
        removed
    }

    fn abandon(&self) {
        if self.handed_over.swap(true, Ordering::Relaxed) {
            return;
        }
        // Another thread holds the lock only while it removes the sandbox, so there is nothing to do.
        let Ok(held) = self.parts.try_lock() else { return };
        if held.is_empty() {
            return;
        }
        if let Some(runtime) = &held.runtime {
            runtime.hang_up();
        }
        drop(held);
        let removal = Removal(self.parts.clone());
        // An executor that shuts down waits for its blocking work, or else drops it, and dropping a `Removal` removes.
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
    fn run(&self) -> Result<()> {
        lock(&self.0).remove()
    }
}

impl Drop for Removal {
    fn drop(&mut self) {
        // It finds nothing left if it has run already. The next sweep retries a failure.
        let _ = self.run();
    }
}

impl Drop for HostResources {
    fn drop(&mut self) {
        self.abandon();
    }
}

impl Parts {
    fn is_empty(&self) -> bool {
        self.runtime.is_none() && self.cgroup.is_none() && self.folder.is_none()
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
