//! A session's idle and total lifetimes.

use std::sync::{Arc, Weak};

use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::backend::Instance;
use crate::error::{Error, ErrorKind, Result};
use crate::request::Lifetimes;
use crate::text::units::Time;

/// Holds a session's share of the capacity, and closes the session when its time is up.
pub(crate) struct Expiry(IdleClock);

/// Lets a job or a connection keep its session from being idle, and see it end.
#[derive(Clone)]
pub(crate) struct IdleClock(watch::Sender<State>);

struct State {
    calls: usize,
    reason: Option<String>,
    /// Its share of the capacity.
    permit: Option<OwnedSemaphorePermit>,
}

/// While one lives, the session is not idle.
pub(crate) struct BusyGuard(watch::Sender<State>);

impl Drop for Expiry {
    fn drop(&mut self) {
        self.release_capacity();
    }
}

impl Expiry {
    pub(crate) fn new(permit: OwnedSemaphorePermit) -> Expiry {
        Expiry(IdleClock(watch::Sender::new(State {
            calls: 0,
            reason: None,
            permit: Some(permit),
        })))
    }

    pub(crate) fn release_capacity(&self) {
        let IdleClock(state) = &self.0;
        state.send_modify(|state| state.permit = None);
    }

    pub(crate) fn clock(&self) -> IdleClock {
        self.0.clone()
    }

    /// The returned future ends the sandbox. Drop it with the session.
    pub(crate) fn watch(
        &self,
        instance: &Arc<dyn Instance>,
        times: Lifetimes,
    ) -> impl Future<Output = ()> + use<> {
        let (IdleClock(state), instance) = (self.clock(), Arc::downgrade(instance));
        let (mut seen, end) = (state.subscribe(), Instant::now() + times.total());
        async move {
            let reason = loop {
                let is_idle = seen.borrow_and_update().calls == 0;
                tokio::select! {
                    biased;
                    () = sleep_until(end) => break format!("at the end of its {} lifetime", Time(times.total())),
                    _ = seen.changed() => {}
                    () = sleep(times.idle()), if is_idle => break format!("after {} idle", Time(times.idle())),
                }
            };
            state.send_modify(|state| state.reason = Some(reason));
            if let Some(instance) = Weak::upgrade(&instance) {
                // The session's owner hears of a failure when it closes the session itself.
                let _ = instance.close().await;
            }
            state.send_modify(|state| state.permit = None);
        }
    }

    pub(crate) fn busy(&self) -> Result<BusyGuard> {
        self.0.busy()
    }
}

impl IdleClock {
    pub(crate) fn is_closed(&self) -> bool {
        self.0.borrow().permit.is_none()
    }

    /// Waits until the session is closed, in whichever way.
    pub(crate) async fn closed(&self) {
        // It fails only if the sender is gone, and `self` is the sender.
        let _ = self.0.subscribe().wait_for(|state| state.permit.is_none()).await;
    }

    pub(crate) fn busy(&self) -> Result<BusyGuard> {
        if let Some(when) = &self.0.borrow().reason {
            let message = format!("the session was closed {when}: open a new one");
            return Err(Error::new(ErrorKind::Closed, message).nothing_ran());
        }
        self.0.send_modify(|state| state.calls += 1);
        Ok(BusyGuard(self.0.clone()))
    }
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.calls -= 1);
    }
}
