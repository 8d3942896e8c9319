//! The task that keeps a pool full.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::state::PoolState;
use super::warm_sandbox::WarmSandbox;
use crate::error::{Error, Result};
use crate::os::run_blocking;
use crate::text::units::Size;

/// How often it looks without being asked, and tries again after a failure.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// For this long, further sandboxes count as large as the last. Measuring one costs a fifth of a launch.
const MEASUREMENT_TTL: Duration = Duration::from_secs(1);

/// It launches as many at a time as there are CPUs, once it knows that a launch works and how much memory one takes.
pub(crate) async fn keep_full(pool: Arc<PoolState>) {
    let cpus = run_blocking(|| Ok(std::thread::available_parallelism().map_or(1, usize::from)))
        .await
        .unwrap_or(1);
    let (mut failures, mut launches) = (0, JoinSet::new());
    while !pool.stock.borrow().is_closed {
        let mut expired = None;
        pool.stock.send_if_modified(|stock| {
            expired = stock.ready.pop_front_if(|ready| ready.is_too_old());
            expired.is_some()
        });
        if let Some(ready) = expired {
            pool.discard(ready);
        }
        let room = {
            let stock = pool.stock.borrow();
            let is_proven = stock.measured.is_some() && stock.failure.is_none();
            stock.room(&pool.config).min(if is_proven { cpus } else { 1 })
        };
        for _ in launches.len()..room {
            launches.spawn(add(pool.clone()));
        }
        let added = tokio::select! {
            Some(added) = launches.join_next() => added,
            _ = timeout(CHECK_INTERVAL, pool.wanted.notified()) => continue,
        };
        let Ok(Err(error)) = added else {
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
    // Each removes its own sandbox, now that the pool is closed.
    while launches.join_next().await.is_some() {}
}

async fn add(pool: Arc<PoolState>) -> Result<(), Error> {
    let known = {
        let stock = pool.stock.borrow();
        stock.measured.filter(|at| at.elapsed() < MEASUREMENT_TTL).map(|_| stock.size)
    };
    let ready = WarmSandbox::make(&pool.launcher, &pool.spec, &pool.config, known).await?;
    let (size, max_memory, mut left) = (ready.memory, pool.config.max_memory, Some(ready));
    pool.stock.send_modify(|stock| {
        (stock.size, stock.failure) = (size, stock.failure.take().filter(|_| size > max_memory));
        if known.is_none() {
            stock.measured = Some(Instant::now());
        }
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
