//! Timeouts that allow for a caller that was itself stopped, as by Ctrl-Z.

use std::pin::pin;
use std::time::Duration;

use tokio::time::Instant;

/// A timer that fires this late shows that the caller was not running.
const STALL: Duration = Duration::from_millis(50);
/// How long a caller that runs again gets to read what has been waiting for it.
const CATCH_UP: Duration = Duration::from_millis(500);

/// `None` if `work` is not done within `limit`.
pub async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    timeout_at(Instant::now() + limit, work).await
}

/// `None` if `work` is not done within a `limit` in which a sandbox was never paused. See `Instance::pauses`.
pub async fn timeout_unless_paused<T>(
    limit: Duration,
    pauses: impl Fn() -> u64,
    work: impl Future<Output = T>,
) -> Option<T> {
    let mut work = pin!(work);
    loop {
        let before = pauses();
        let done = timeout(limit, &mut work).await;
        if done.is_some() || before.is_multiple_of(2) && pauses() == before {
            return done;
        }
    }
}

/// `None` if `work` is not done by `deadline`.
pub(crate) async fn timeout_at<T>(deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    match tokio::time::timeout_at(deadline, &mut work).await {
        Err(_) if deadline.elapsed() > STALL => tokio::time::timeout(CATCH_UP, work).await.ok(),
        done => done.ok(),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::pending;

    use super::*;

    #[tokio::test]
    async fn a_limit_begins_again_after_a_pause() {
        // The first two limits meet a pause, and the third does not.
        let (seen, looks) = ([0, 1, 1, 2, 2], Cell::new(0));
        let pauses = || seen[looks.replace(looks.get() + 1)];
        assert_eq!(timeout_unless_paused(Duration::ZERO, pauses, pending::<()>()).await, None);
        assert_eq!(looks.get(), seen.len());
    }
}
