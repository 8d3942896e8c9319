//! The policy: a floor in writing for each class of workload.

mod access;
mod class;
mod network;
mod snapshot;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub use class::Class;
use plimsoll_core::internal::{Bounds, lock};
use plimsoll_core::{Error, Result};
use plimsoll_image::Store;
pub(crate) use snapshot::PolicySnapshot;

use crate::file_cache::FileCache;
use crate::storage;

/// A policy file. It is looked at for each request, so a long-running host follows its changes.
///
/// Its getters tell what it said when it was last read without an error.
#[derive(Clone, Debug)]
pub struct Policy {
    path: PathBuf,
    store: Option<Store>,
    latest: Arc<Mutex<Arc<PolicySnapshot>>>,
    cache: Arc<FileCache<Arc<PolicySnapshot>>>,
}

impl Policy {
    /// A policy to start from, with its keys explained.
    pub const STARTER: &str = include_str!("../../data/starter.toml");

    /// The JSON Schema of the file, for editors.
    pub const SCHEMA: &str = include_str!("../../data/policy.schema.json");

    /// Reads the file, and blocks meanwhile. The error lists every mistake, with its line.
    pub fn load(path: impl AsRef<Path>) -> Result<Policy> {
        let given = path.as_ref();
        let snapshot = PolicySnapshot::parse(given, &read(given)?)?;
        let path = std::path::absolute(given).unwrap_or_else(|_| given.to_owned());
        Ok(Policy {
            path,
            store: None,
            latest: Arc::new(Mutex::new(Arc::new(snapshot))),
            cache: Arc::default(),
        })
    }

    /// Finds the classes' images in this store, and not in the default one.
    #[must_use]
    pub fn store(self, store: Store) -> Policy {
        Policy { store: Some(store), ..self }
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
    #[doc(alias = "warnings", alias = "lint")]
    pub fn doubts(&self) -> Vec<String> {
        let snapshot = self.latest();
        let mut doubts = Vec::from_iter(snapshot.log.key().err().map(|why| why.to_string()));
        for class in &snapshot.classes {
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

    pub(crate) fn latest(&self) -> Arc<PolicySnapshot> {
        lock(&self.latest).clone()
    }

    /// What the file says right now. It blocks.
    pub(crate) fn current(&self) -> Result<Arc<PolicySnapshot>> {
        self.cache.get(&self.path, || self.read_again())
    }

    fn read_again(&self) -> Result<Arc<PolicySnapshot>> {
        let text = read(&self.path)?;
        let latest = self.latest();
        if text == latest.text {
            return Ok(latest);
        }
        let snapshot = Arc::new(PolicySnapshot::parse(&self.path, &text)?);
        *lock(&self.latest) = snapshot.clone();
        Ok(snapshot)
    }
}

impl Class {
    /// What a sandbox of this class gets, with its image and secrets looked up. It blocks.
    pub(crate) fn bounds(&self, policy: &Policy) -> Result<Bounds> {
        self.look_up(policy, true)
    }

    /// The same wall, for a test or a reviewer, who need none of the services' secrets. It blocks.
    pub(crate) fn bounds_without_secrets(&self, policy: &Policy) -> Result<Bounds> {
        self.look_up(policy, false)
    }

    fn look_up(&self, policy: &Policy, secrets: bool) -> Result<Bounds> {
        let image = self.image.as_ref().map(|name| policy.images()?.get(name)).transpose()?;
        let mut spec = self.bounds.spec.clone();
        if let Some(image) = image {
            spec = spec.image(image);
        }
        if let Some(egress) = self.network.egress(secrets)? {
            spec = spec.network(egress);
        }
        Ok(Bounds { spec, ..self.bounds.clone() })
    }
}

fn read(path: &Path) -> Result<String> {
    storage::read_text(path).map_err(|cause| {
        let is_missing = cause.kind() == std::io::ErrorKind::NotFound;
        let fix = if is_missing { ". `plimsoll policy init` writes one" } else { "" };
        Error::invalid(format!("cannot read the policy {path:?}: {cause}{fix}")).with_source(cause)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    /// The reader lists the keys that it knows when it meets one like none of them.
    #[test]
    fn the_schema_has_the_keys_that_are_read() {
        let schema: Value = serde_json::from_str(Policy::SCHEMA).unwrap();
        for (table, place) in [
            ("", ""),
            ("[audit]", "/properties/audit"),
            ("[class.a]", "/$defs/class"),
            ("[class.a.service.b]", "/$defs/service"),
        ] {
            let error =
                PolicySnapshot::parse("p".as_ref(), &format!("{table}\nqqqq = 1")).unwrap_err();
            let message = error.to_string();
            let listed = message.rsplit("use one of ").next().unwrap().lines().next().unwrap();
            let described = schema.pointer(place).unwrap()["properties"].as_object().unwrap();
            assert_eq!(
                BTreeSet::from_iter(listed.split(", ")),
                described.keys().map(String::as_str).collect()
            );
        }
    }

    #[test]
    fn the_starter_is_valid_with_its_examples_switched_on_or_off() {
        let lines = Policy::STARTER.lines().map(|line| line.strip_prefix("# ").unwrap_or(line));
        for text in [Policy::STARTER, &lines.collect::<Vec<_>>().join("\n")] {
            assert_eq!(PolicySnapshot::parse("/a/p".as_ref(), text).unwrap().classes.len(), 2);
        }
    }
}
