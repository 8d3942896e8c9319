//! The task that keeps a pool full.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::state::PoolState;
use super::warm_sandbox::WarmSandbox;
use crate::error::{Error, Result};
use crate::text::units::Size;

/// How often it looks without being asked, and tries again after a failure.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// One launch at a time, so that a pool takes one CPU at most.
pub(crate) async fn keep_full(pool: Arc<PoolState>) {
    let mut failures = 0;
    while !pool.stock.borrow().is_closed {
        let mut expired = None;
        pool.stock.send_if_modified(|stock| {
            expired = stock.ready.pop_front_if(|ready| ready.is_too_old());
            expired.is_some()
        });
        if let Some(ready) = expired {
            pool.discard(ready);
        }
        if !pool.stock.borrow().has_room(&pool.config) {
            let _ = timeout(CHECK_INTERVAL, pool.wanted.notified()).await;
            continue;
        }
        let Err(error) = add(&pool).await else {
            failures = 0;
            continue;
        };
        tracing::warn!(reason = ?error.to_string(), "could not refill a pool");
        pool.stock.send_modify(|stock| stock.failure = Some(error));
        failures += 1;
        let (mut seen, again) =
            (pool.stock.subscribe(), Instant::now() + CHECK_INTERVAL * failures.min(30));
        let _ = tokio::time::timeout_at(again, async {
            seen.wait_for(|stock| stock.is_closed).await.is_ok()
        })
        .await;
    }
}

async fn add(pool: &PoolState) -> Result<(), Error> {
    let ready = WarmSandbox::make(&pool.launcher, &pool.spec, &pool.config).await?;
    let (size, max_memory, mut left) = (ready.memory, pool.config.max_memory, Some(ready));
    pool.stock.send_modify(|stock| {
        (stock.size, stock.failure) = (size, stock.failure.take().filter(|_| size > max_memory));
        if !stock.is_closed && stock.memory().saturating_add(size) <= max_memory {
            stock.ready.extend(left.take());
        }
    });
    if let Some(ready) = left {
        pool.discard(ready);
    }
    match size > max_memory {
        true => Err(Error::invalid(format!(
            "one ready sandbox holds {size} bytes: raise `max_memory` from {}",
            Size(max_memory)
        ))),
        false => Ok(()),
    }
}
