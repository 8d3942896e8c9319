use std::fmt;
use std::sync::Arc;

use tokio::task::JoinSet;

use super::refill::keep_full;
use super::state::PoolState;
use crate::error::Result;

/// Keeps sandboxes of one [`Spec`](crate::Spec) ready. Dropping it kills those that wait.
///
/// A request, snippet or session with an equal spec takes one, and is launched as usual if none is
/// ready. Each is used once. A pool hides the time that a launch takes, and not its cost in CPU.
///
/// ```no_run
/// # use plimsoll_core::{Cell, Language, PoolConfig, Runner, Spec};
/// # async fn example(sandbox: Runner) -> plimsoll_core::Result<()> {
/// let config = PoolConfig::new(4).interpreter(Language::Python, ["json"]);
/// let _pool = sandbox.pool(Spec::new(), config).await?;
/// let answer = sandbox.eval(Spec::new(), Cell::python("6 * 7")).await?;
/// # Ok(()) }
/// ```
#[must_use = "the pool ends when this is dropped"]
pub struct Pool {
    state: Arc<PoolState>,
    refill: JoinSet<()>,
}

impl Pool {
    /// Waits until it is as full as it may be. The error says why it cannot be refilled right now.
    pub async fn filled(&self) -> Result<()> {
        self.state.filled().await
    }

    /// How many sandboxes are ready.
    pub fn ready(&self) -> usize {
        self.state.ready_count()
    }

    /// About the bytes of memory that they held when they became ready, without what the kernel holds for them.
    pub fn memory(&self) -> u64 {
        self.state.stock.borrow().memory()
    }

    /// Ends it, and returns once its sandboxes are gone, but for those that are in use.
    pub async fn close(mut self) {
        self.state.close();
        while self.refill.join_next().await.is_some() {}
        self.state.teardown.finished().await;
    }

    pub(crate) async fn open(state: Arc<PoolState>) -> Result<Pool> {
        let mut pool = Pool { state, refill: JoinSet::new() };
        pool.refill.spawn(keep_full(pool.state.clone()));
        match pool.filled().await {
            Ok(()) => Ok(pool),
            Err(error) => {
                pool.close().await;
                Err(error)
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.state.close();
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("ready", &self.ready()).finish_non_exhaustive()
    }
}
