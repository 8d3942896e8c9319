//! The store's small files, each of which has a format version.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::invalid_data;
use crate::manifest;

const VERSION: u32 = 1;

/// One name in a [`Store`](crate::Store).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Listed {
    /// The name, as it was given.
    pub name: String,
    /// The digest of the image that it stands for.
    pub digest: String,
    /// The digest of the image that this one was saved from, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ImageRecord {
    pub(crate) env: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) saved: Option<SavedRecord>,
}

/// What a saved image is made of.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedRecord {
    pub(crate) parent: String,
    /// The digest of its `layer.tar`.
    pub(crate) layer: String,
}

/// A snapshot's id is the digest of this file.
#[derive(Serialize, Deserialize)]
pub(crate) struct SnapshotRecord {
    pub(crate) created: String,
    /// The digest of its `files`.
    pub(crate) files: String,
    pub(crate) size: u64,
    pub(crate) image: Option<String>,
    pub(crate) writable_root: bool,
    pub(crate) has_users: bool,
    pub(crate) class: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    parse(path, &fs::read(path)?)
}

pub(crate) fn parse<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> io::Result<T> {
    #[derive(Deserialize)]
    struct Version {
        version: u32,
    }
    match manifest::parse::<Version>(bytes)?.version {
        VERSION => manifest::parse(bytes),
        other => Err(invalid_data(format!(
            "{path:?} has format version {other}, and this Plimsoll reads {VERSION}: upgrade it"
        ))),
    }
}

pub(crate) fn write(path: &Path, content: impl Serialize) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(&serde_json::to_vec(&Versioned { version: VERSION, content })?)?;
    file.sync_all()
}
