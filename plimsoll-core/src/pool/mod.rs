//! Sandboxes that are launched before they are asked for.

mod ready;
mod refill;
mod shelf;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub(crate) use shelf::{Shelf, Shelves, Ticket};
use tokio::task::JoinSet;

use crate::{Error, Language, Result, Runner, Spec};

/// How much a [`Pool`] keeps ready.
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolConfig {
    count: usize,
    max_memory: u64,
    /// With the modules that each imports.
    interpreters: BTreeMap<Language, Vec<String>>,
}

/// Keeps sandboxes of one [`Spec`] ready. Dropping it kills those that wait.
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
    shelf: Arc<Shelf>,
    refill: JoinSet<()>,
}

impl PoolConfig {
    /// Keeps this many sandboxes ready: from 1 to 1024.
    pub fn new(count: usize) -> PoolConfig {
        PoolConfig { count, max_memory: 1 << 30, interpreters: BTreeMap::new() }
    }

    /// Keeps fewer, if together they would hold more memory than this. The default is 1 GiB.
    pub fn max_memory(self, bytes: u64) -> PoolConfig {
        PoolConfig { max_memory: bytes, ..self }
    }

    /// Has this interpreter started in each, with these modules loaded. Cells still import them by name.
    pub fn interpreter(
        mut self,
        language: Language,
        modules: impl IntoIterator<Item = impl Into<String>>,
    ) -> PoolConfig {
        self.interpreters.entry(language).or_default().extend(modules.into_iter().map(Into::into));
        self
    }

    fn validate(&self) -> Result<()> {
        let is_name = |name: &&String| {
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "._-:/@".contains(c))
        };
        let problem = if !(1..=1024).contains(&self.count) {
            format!("a pool of {} is out of range: use 1 to 1024", self.count)
        } else if self.interpreters.contains_key(&Language::Shell) {
            "a shell cannot be started ahead: each cell has its own".into()
        } else if let Some(name) = self.interpreters.values().flatten().find(|name| !is_name(name))
        {
            format!("{name:?} cannot name a module")
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}

impl Pool {
    /// Waits until it is as full as it may be. The error says why it cannot be refilled right now.
    pub async fn filled(&self) -> Result<()> {
        self.shelf.filled().await
    }

    /// How many sandboxes are ready.
    pub fn ready(&self) -> usize {
        self.shelf.stock().0
    }

    /// The bytes of memory that they held when they became ready, without what the kernel holds for them.
    pub fn memory(&self) -> u64 {
        self.shelf.stock().1
    }

    /// Ends it, and returns once its sandboxes are gone, but for those that are in use.
    pub async fn close(mut self) {
        self.shelf.shut();
        while self.refill.join_next().await.is_some() {}
        self.shelf.removals.finished().await;
    }

    pub(crate) async fn open(runner: &Runner, spec: Spec, config: PoolConfig) -> Result<Pool> {
        config.validate()?;
        let mut pool =
            Pool { shelf: runner.shelves.add(spec, config, runner)?, refill: JoinSet::new() };
        pool.refill.spawn(refill::run(runner.clone(), pool.shelf.clone()));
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
        self.shelf.shut();
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("ready", &self.ready()).finish_non_exhaustive()
    }
}
