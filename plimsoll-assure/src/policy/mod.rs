//! The policy: a floor in writing for each class of workload.

mod class;
mod network;
mod written;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub use class::Class;
use plimsoll_core::internal::{lock, oversee};
use plimsoll_core::{Error, Result, Runner};
use plimsoll_image::Store;
pub(crate) use written::Written;

use crate::oversight::Enforcer;
use crate::storage;

/// A policy file. It is read again for each request, so a long-running host follows its changes.
///
/// Its getters tell what it said when it was last read without an error.
#[derive(Clone, Debug)]
pub struct Policy {
    path: PathBuf,
    store: Option<Store>,
    latest: Arc<Mutex<Arc<Written>>>,
}

impl Policy {
    /// A policy to start from, with its keys explained.
    pub const STARTER: &str = include_str!("../../data/starter.toml");

    /// The JSON Schema of the file, for editors.
    pub const SCHEMA: &str = include_str!("../../data/policy.schema.json");

    /// Reads the file, and blocks meanwhile. The error lists every mistake, with its line.
    pub fn load(path: impl AsRef<Path>) -> Result<Policy> {
        let given = path.as_ref();
        let written = Written::parse(given, &read(given)?)?;
        let path = std::path::absolute(given).unwrap_or_else(|_| given.to_owned());
        Ok(Policy { path, store: None, latest: Arc::new(Mutex::new(Arc::new(written))) })
    }

    /// Finds the classes' images in this store, and not in the default one.
    #[must_use]
    pub fn store(self, store: Store) -> Policy {
        Policy { store: Some(store), ..self }
    }

    /// Holds every request of `runner` to the class that it names, and logs it.
    #[must_use]
    pub fn govern(&self, runner: Runner) -> Runner {
        oversee(runner, Arc::new(Enforcer(self.clone())))
    }

    /// The classes, in the file's order.
    pub fn classes(&self) -> Vec<Class> {
        self.latest().classes.clone()
    }

    /// The class of this name, in any letter case.
    pub fn class(&self, name: &str) -> Result<Class> {
        self.latest().class(Some(name)).cloned()
    }

    /// Where the audit log is.
    pub fn audit_log(&self) -> PathBuf {
        self.latest().log.path.clone()
    }

    /// What the file names that cannot be used on this host. It blocks.
    pub fn doubts(&self) -> Vec<String> {
        let written = self.latest();
        let mut doubts = Vec::from_iter(written.log.key().err().map(|why| why.to_string()));
        for class in &written.classes {
            let missing = class.paths.iter().filter(|(_, path)| !path.exists());
            let missing =
                missing.map(|(key, path)| format!("`{key}` names {path:?}, which is not there"));
            let lacks = missing.chain(class.bounds(self).err().map(|error| error.to_string()));
            doubts.extend(lacks.map(|lack| format!("class {:?}: {lack}", class.name)));
        }
        doubts
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn images(&self) -> Result<Store> {
        self.store.clone().map_or_else(Store::open_default, Ok)
    }

    pub(crate) fn latest(&self) -> Arc<Written> {
        lock(&self.latest).clone()
    }

    /// What the file says right now. It blocks.
    pub(crate) fn current(&self) -> Result<Arc<Written>> {
        let (text, latest) = (read(&self.path)?, self.latest());
        if text == latest.text {
            return Ok(latest);
        }
        let written = Arc::new(Written::parse(&self.path, &text)?);
        *lock(&self.latest) = written.clone();
        Ok(written)
    }
}

fn read(path: &Path) -> Result<String> {
    storage::read_text(path).map_err(|cause| {
        let is_missing = cause.kind() == std::io::ErrorKind::NotFound;
        let fix = if is_missing { ". `plimsoll policy init` writes one" } else { "" };
        Error::invalid(format!("cannot read the policy {path:?}: {cause}{fix}")).with_source(cause)
    })
}
