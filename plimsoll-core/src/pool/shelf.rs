//! A pool's stock, between the task that refills it and the requests that take from it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{Notify, watch};

use super::PoolConfig;
use super::ready::Ready;
use crate::admission::{Launched, Resolved};
use crate::internal::{SandboxAudit, lock};
use crate::observer::Observers;
use crate::removals::Removals;
use crate::{Error, Result, Runner, Spec};

/// The pools of one runner and its clones.
#[derive(Default)]
pub(crate) struct Shelves(Mutex<Vec<Weak<Shelf>>>);

pub(crate) struct Shelf {
    pub(super) spec: Spec,
    pub(super) config: PoolConfig,
    pub(super) state: watch::Sender<State>,
    pub(super) wanted: Notify,
    pub(super) removals: Removals,
    observers: Observers,
}

#[derive(Default)]
pub(super) struct State {
    /// The oldest first.
    pub(super) ready: VecDeque<Ready>,
    /// What the last one took, and so what the next is expected to.
    pub(super) size: u64,
    pub(super) failure: Option<Error>,
    pub(super) is_shut: bool,
}

/// Goes with a sandbox that was handed out. Its place is refilled once it has been used.
pub(crate) struct Ticket(Arc<Shelf>);

impl Shelves {
    pub(crate) fn find(&self, spec: &Spec) -> Option<Arc<Shelf>> {
        Shelves::among(&lock(&self.0), spec)
    }

    pub(super) fn add(
        &self,
        spec: Spec,
        config: PoolConfig,
        runner: &Runner,
    ) -> Result<Arc<Shelf>> {
        let mut all = lock(&self.0);
        all.retain(|shelf| shelf.strong_count() > 0);
        if Shelves::among(&all, &spec).is_some() {
            return Err(Error::invalid("this spec has a pool already: close that one first"));
        }
        let (state, wanted) = Default::default();
        let removals = runner.removals.clone();
        let observers = Observers { listed: runner.observers.clone(), case: None };
        let shelf = Arc::new(Shelf { spec, config, state, wanted, removals, observers });
        all.push(Arc::downgrade(&shelf));
        Ok(shelf)
    }

    fn among(all: &[Weak<Shelf>], spec: &Spec) -> Option<Arc<Shelf>> {
        all.iter()
            .filter_map(Weak::upgrade)
            .find(|shelf| shelf.spec == *spec && !shelf.state.borrow().is_shut)
    }
}

impl Shelf {
    /// A ready sandbox that is still what `spec` asks for. Those that are not are thrown away.
    pub(crate) async fn take(
        self: &Arc<Self>,
        spec: &Resolved,
        case: Option<&Arc<dyn SandboxAudit>>,
    ) -> Option<(Launched, Ticket)> {
        loop {
            let mut taken = None;
            self.state.send_modify(|state| taken = state.ready.pop_front());
            let (ready, ticket) = (taken?, Ticket(self.clone()));
            // Unless it is running low, a launch should not take the CPU from the call that it is for.
            if self.stock().0 * 2 < self.config.count {
                self.wanted.notify_one();
            }
            if ready.revive(spec, case).await {
                return Some((ready.launched, ticket));
            }
            self.discard(ready);
        }
    }

    pub(super) fn discard(&self, ready: Ready) {
        let observers = self.observers.clone();
        self.removals.start(async move { observers.closed(ready.launched.instance.close().await) });
    }

    /// How many are ready, and their memory.
    pub(super) fn stock(&self) -> (usize, u64) {
        let state = self.state.borrow();
        (state.ready.len(), state.memory())
    }

    pub(super) async fn filled(&self) -> Result<()> {
        self.wanted.notify_one();
        let mut seen = self.state.subscribe();
        let state =
            seen.wait_for(|state| state.failure.is_some() || !state.has_room(&self.config)).await;
        state.ok().and_then(|state| state.failure.clone()).map_or(Ok(()), Err)
    }

    pub(super) fn shut(&self) {
        let mut all = VecDeque::new();
        self.state
            .send_modify(|state| (state.is_shut, all) = (true, std::mem::take(&mut state.ready)));
        all.into_iter().for_each(|ready| self.discard(ready));
        self.wanted.notify_one();
    }
}

impl State {
    pub(super) fn memory(&self) -> u64 {
        self.ready.iter().map(|ready| ready.memory).sum()
    }

    pub(super) fn has_room(&self, config: &PoolConfig) -> bool {
        let fits =
            self.ready.is_empty() || self.memory().saturating_add(self.size) <= config.max_memory;
        !self.is_shut && self.ready.len() < config.count && fits
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.wanted.notify_one();
    }
}
