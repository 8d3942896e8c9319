//! A session's idle and total lifetimes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::internal::units::Time;
use crate::limits::validate_time;
use crate::sandbox::Instance;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Lifetimes {
    pub(crate) idle: Option<Duration>,
    pub(crate) total: Option<Duration>,
}

/// Holds a session's place, and closes it when its time is up.
pub(crate) struct Lease(watch::Sender<State>);

struct State {
    calls: usize,
    expiry: Option<String>,
    /// Its share of the capacity.
    place: Option<OwnedSemaphorePermit>,
}

/// While one lives, the session is not idle.
pub(crate) struct Busy(watch::Sender<State>);

impl Lifetimes {
    pub(crate) fn idle(self) -> Duration {
        self.idle.unwrap_or(Duration::from_secs(30 * 60))
    }

    pub(crate) fn total(self) -> Duration {
        self.total.unwrap_or(Duration::from_secs(24 * 60 * 60))
    }

    pub(crate) fn validate(self) -> Result<()> {
        validate_time("session's idle timeout", self.idle())?;
        validate_time("session's lifetime", self.total())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.vacate();
    }
}

impl Lease {
    pub(crate) fn new(place: OwnedSemaphorePermit) -> Lease {
        Lease(watch::Sender::new(State { calls: 0, expiry: None, place: Some(place) }))
    }

    pub(crate) fn vacate(&self) {
        self.0.send_modify(|state| state.place = None);
    }

    /// The returned future ends the sandbox. Drop it with the session.
    pub(crate) fn watch(
        &self,
        instance: &Arc<dyn Instance>,
        times: Lifetimes,
    ) -> impl Future<Output = ()> + use<> {
        let (state, instance) = (self.0.clone(), Arc::downgrade(instance));
        let (mut seen, end) = (state.subscribe(), Instant::now() + times.total());
        async move {
            let expiry = loop {
                let is_idle = seen.borrow_and_update().calls == 0;
                tokio::select! {
                    biased;
                    () = sleep_until(end) => break format!("at the end of its {} lifetime", Time(times.total())),
                    _ = seen.changed() => {}
                    () = sleep(times.idle()), if is_idle => break format!("after {} idle", Time(times.idle())),
                }
            };
            state.send_modify(|state| state.expiry = Some(expiry));
            if let Some(instance) = Weak::upgrade(&instance) {
                // The session's owner hears of a failure when it closes the session itself.
                let _ = instance.close().await;
            }
            state.send_modify(|state| state.place = None);
        }
    }

    pub(crate) fn busy(&self) -> Result<Busy> {
        if let Some(when) = &self.0.borrow().expiry {
            let message = format!("the session was closed {when}: open a new one");
            return Err(Error::new(ErrorKind::Closed, message).nothing_ran());
        }
        self.0.send_modify(|state| state.calls += 1);
        Ok(Busy(self.0.clone()))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.calls -= 1);
    }
}
