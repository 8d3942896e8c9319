//! The task that keeps a pool full.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Shelf;
use super::ready::Ready;
use crate::internal::units::Size;
use crate::{Error, Runner};

/// How often it looks without being asked, and tries again after a failure.
const PAUSE: Duration = Duration::from_secs(1);

/// One launch at a time, so that a pool takes one CPU at most.
pub(super) async fn run(runner: Runner, shelf: Arc<Shelf>) {
    let mut failures = 0;
    while !shelf.state.borrow().is_shut {
        let mut expired = None;
        shelf.state.send_if_modified(|state| {
            expired = state.ready.pop_front_if(|ready| ready.is_too_old());
            expired.is_some()
        });
        expired.into_iter().for_each(|ready| shelf.discard(ready));
        if !shelf.state.borrow().has_room(&shelf.config) {
            let _ = timeout(PAUSE, shelf.wanted.notified()).await;
            continue;
        }
        let Err(error) = add(&runner, &shelf).await else {
            failures = 0;
            continue;
        };
        tracing::warn!(reason = ?error.to_string(), "could not refill a pool");
        shelf.state.send_modify(|state| state.failure = Some(error));
        failures += 1;
        let (mut seen, again) =
            (shelf.state.subscribe(), Instant::now() + PAUSE * failures.min(30));
        let _ = tokio::time::timeout_at(again, async {
            seen.wait_for(|state| state.is_shut).await.is_ok()
        })
        .await;
    }
}

async fn add(runner: &Runner, shelf: &Shelf) -> Result<(), Error> {
    let ready = Ready::make(runner, &shelf.spec, &shelf.config).await?;
    let (size, most, mut left) = (ready.memory, shelf.config.max_memory, Some(ready));
    shelf.state.send_modify(|state| {
        (state.size, state.failure) = (size, state.failure.take().filter(|_| size > most));
        if !state.is_shut && state.memory().saturating_add(size) <= most {
            state.ready.extend(left.take());
        }
    });
    left.into_iter().for_each(|ready| shelf.discard(ready));
    match size > most {
        true => Err(Error::invalid(format!(
            "one ready sandbox holds {size} bytes: raise `max_memory` from {}",
            Size(most)
        ))),
        false => Ok(()),
    }
}
