//! Compiles each filter once in a process.

use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;

use plimsoll_core::internal::{PerProcess, lock};

/// What was compiled for each of a few settings.
#[derive(Debug)]
pub struct FilterCache<K, T>(PerProcess<Mutex<BTreeMap<K, T>>>);

impl<K: Ord, T: Clone> FilterCache<K, T> {
    /// A cache with nothing in it.
    pub const fn empty() -> FilterCache<K, T> {
        FilterCache(PerProcess::new(Mutex::default))
    }

    /// `compile` must depend on nothing but `settings`.
    pub fn get_or_compile(
        &self,
        settings: K,
        compile: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        if let Some(compiled) = lock(&self.0).get(&settings) {
            return Ok(compiled.clone());
        }
        let compiled = compile()?;
        lock(&self.0).insert(settings, compiled.clone());
        Ok(compiled)
    }
}
