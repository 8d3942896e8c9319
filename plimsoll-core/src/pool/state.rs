//! A pool's stock, between the task that refills it and the requests that take from it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::config::PoolConfig;
use super::warm_sandbox::WarmSandbox;
use crate::error::{Error, Result};
use crate::hooks::{Observers, SandboxAudit};
use crate::launch::Launcher;
use crate::os::lock;
use crate::request::Spec;
use crate::resolve::Resolved;
use crate::session::{ReadySandbox, TeardownTasks};

/// The pools of one runner and its clones.
#[derive(Default)]
pub(crate) struct Pools(Mutex<Vec<Weak<PoolState>>>);

pub(crate) struct PoolState {
    pub(crate) spec: Spec,
    pub(crate) config: PoolConfig,
    pub(crate) stock: watch::Sender<Stock>,
    pub(crate) wanted: Notify,
    pub(crate) teardown: TeardownTasks,
    pub(crate) launcher: Launcher,
}

#[derive(Default)]
pub(crate) struct Stock {
    /// The oldest first.
    pub(crate) ready: VecDeque<WarmSandbox>,
    /// What the last one took, and so what the next is expected to.
    pub(crate) size: u64,
    /// When `size` was measured.
    pub(crate) measured: Option<Instant>,
    pub(crate) failure: Option<Error>,
    pub(crate) is_closed: bool,
}

/// Goes with a sandbox that was handed out. The pool is refilled once that has been used.
struct RefillOnDrop(Arc<PoolState>);

impl Pools {
    pub(crate) fn find(&self, spec: &Spec) -> Option<Arc<PoolState>> {
        if spec.labels.is_empty() {
            Pools::among(&lock(&self.0), spec)
        } else {
            self.find(&Spec { labels: Default::default(), ..spec.clone() })
        }
    }

    pub(crate) fn add(
        &self,
        mut spec: Spec,
        config: PoolConfig,
        launcher: Launcher,
        teardown: TeardownTasks,
    ) -> Result<Arc<PoolState>> {
        config.validate()?;
        spec.labels.clear();
        let mut all = lock(&self.0);
        all.retain(|pool| pool.strong_count() > 0);
        if Pools::among(&all, &spec).is_some() {
            return Err(Error::invalid("this spec has a pool already: close that one first"));
        }
        let (stock, wanted) = Default::default();
        let pool = Arc::new(PoolState { spec, config, stock, wanted, teardown, launcher });
        all.push(Arc::downgrade(&pool));
        Ok(pool)
    }

    fn among(all: &[Weak<PoolState>], spec: &Spec) -> Option<Arc<PoolState>> {
        all.iter()
            .filter_map(Weak::upgrade)
            .find(|pool| pool.spec == *spec && !pool.stock.borrow().is_closed)
    }
}

impl PoolState {
    /// A ready sandbox that is still what `spec` asks for. Those that are not are thrown away.
    pub(crate) async fn take(
        self: &Arc<Self>,
        spec: &Resolved,
        audit: Option<&Arc<dyn SandboxAudit>>,
    ) -> Option<ReadySandbox> {
        loop {
            let mut taken = None;
            self.stock.send_modify(|stock| taken = stock.ready.pop_front());
            let ready = taken?;
            let guard = RefillOnDrop(self.clone());
            // Unless it is running low, a launch should not take the CPU from the call that it is for.
            if self.ready_count() * 2 < self.config.count {
                self.wanted.notify_one();
            }
            if ready.revalidate(spec, audit).await {
                return Some(ReadySandbox { pool_guard: Some(Box::new(guard)), ..ready.sandbox });
            }
            self.discard(ready);
        }
    }

    pub(crate) fn discard(&self, ready: WarmSandbox) {
        let observers = Observers { listed: self.launcher.observers.clone(), audit: None };
        self.teardown
            .start(async move { observers.closed(ready.sandbox.launched.instance.close().await) });
    }

    pub(crate) fn ready_count(&self) -> usize {
        self.stock.borrow().ready.len()
    }

    pub(crate) async fn filled(&self) -> Result<()> {
        self.wanted.notify_one();
        let mut seen = self.stock.subscribe();
        let stock =
            seen.wait_for(|stock| stock.failure.is_some() || stock.room(&self.config) == 0).await;
        stock.ok().and_then(|stock| stock.failure.clone()).map_or(Ok(()), Err)
    }

    pub(crate) fn close(&self) {
        let mut all = VecDeque::new();
        self.stock
            .send_modify(|stock| (stock.is_closed, all) = (true, std::mem::take(&mut stock.ready)));
        all.into_iter().for_each(|ready| self.discard(ready));
        self.wanted.notify_one();
    }
}

impl Stock {
    pub(crate) fn memory(&self) -> u64 {
        self.ready.iter().map(|ready| ready.memory).sum()
    }

    /// How many more sandboxes it may hold.
    pub(crate) fn room(&self, config: &PoolConfig) -> usize {
        let fitting = config
            .max_memory
            .saturating_sub(self.memory())
            .checked_div(self.size)
            .unwrap_or(u64::MAX);
        let fitting =
            usize::try_from(fitting).unwrap_or(usize::MAX).max(self.ready.is_empty().into());
        if self.is_closed { 0 } else { config.count.saturating_sub(self.ready.len()).min(fitting) }
    }
}

impl Drop for RefillOnDrop {
    fn drop(&mut self) {
        self.0.wanted.notify_one();
    }
}
