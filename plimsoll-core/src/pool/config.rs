use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::request::Language;

/// How much a [`Pool`](crate::Pool) keeps ready.
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolConfig {
    pub(crate) count: usize,
    pub(crate) max_memory: u64,
    /// With the modules that each imports.
    pub(crate) interpreters: BTreeMap<Language, Vec<String>>,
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

    pub(crate) fn validate(&self) -> Result<()> {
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
