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

/// `None` if `work` is not done by `deadline`.
pub(crate) async fn timeout_at<T>(deadline: Instant, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    match tokio::time::timeout_at(deadline, &mut work).await {
        Err(_) if deadline.elapsed() > STALL => tokio::time::timeout(CATCH_UP, work).await.ok(),
        done => done.ok(),
    }
}
