//! What an acceptance is pinned to.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use plimsoll_core::Boundary;
use plimsoll_core::internal::{Bounds, Node, PerProcess, clip, lock};
use serde::{Deserialize, Serialize};

use crate::digest::{self, Hasher};
use crate::os;
use crate::policy::PolicySnapshot;

/// The names of a node's parts begin with this.
const NODE: &str = "node:";

/// Each part by its name.
pub(crate) type Parts = BTreeMap<String, String>;

/// One of a backend's files. While its `file_id` stays the same, it is not read again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PinnedFile {
    pub(crate) path: String,
    /// A hash of the device, inode, size and change time of each file.
    #[serde(rename = "stamp")]
    file_id: String,
    digest: String,
}

pub(crate) struct Fingerprint {
    pub(crate) parts: Parts,
    pub(crate) files: BTreeMap<String, PinnedFile>,
}

impl Fingerprint {
    /// It blocks.
    pub(crate) fn take(
        snapshot: &PolicySnapshot,
        bounds: &Bounds,
        declared: &Boundary,
        known: &BTreeMap<String, PinnedFile>,
    ) -> Result<Fingerprint, String> {
        let host = os::kernel().map_err(|e| format!("cannot name the kernel: {e}"))?;
        let settings =
            (declared.tier(), declared.controls(), declared.dangers(), declared.evidence());
        let image = bounds.image().map(|image| image.digest()).or(declared.image());
        let parts = [
            ("host_kernel", host),
            ("runtime_version", declared.runtime_version().into()),
            ("image", image.unwrap_or("none").into()),
            ("policy", snapshot.digest.clone()),
            ("configuration", digest::of(serde_json::to_vec(&settings).unwrap_or_default())),
            ("plimsoll", env!("CARGO_PKG_VERSION").into()),
        ];
        let mut parts = Parts::from(parts.map(|(name, value)| (name.to_owned(), value)));
        if let Some(node) = declared.node() {
            // The caller's own kernel is no part of a wall in a cluster.
            parts.remove("host_kernel");
            let own =
                node.parts.iter().map(|(name, value)| (format!("{NODE}{name}"), value.clone()));
            parts.extend(own);
        }
        let mut files = BTreeMap::new();
        for (name, path) in declared.files() {
            let pinned =
                pin(path, known.get(name)).map_err(|e| format!("cannot read {path:?}: {e}"))?;
            parts.insert(format!("file:{name}"), pinned.digest.clone());
            files.insert(name.clone(), pinned);
        }
        Ok(Fingerprint { parts, files })
    }

    /// What differs from `before`, for people.
    pub(crate) fn changes(&self, before: &Parts) -> Option<String> {
        let names: BTreeSet<_> = self.parts.keys().chain(before.keys()).collect();
        let changed = names.into_iter().filter(|name| self.parts.get(*name) != before.get(*name));
        let changes: Vec<_> = changed
            .map(|name| {
                let [was, is] = [before, &self.parts].map(|parts| match parts.get(name) {
                    Some(digest) if digest.starts_with("sha256:") => clip(digest, 19),
                    value => clip(value.map_or("absent", |value| value), 100),
                });
                format!("{} changed (it was {was}, and is {is})", label(name))
            })
            .collect();
        (!changes.is_empty()).then(|| changes.join(", and "))
    }
}

/// The node, as it was when `parts` were taken.
pub(crate) fn node_of(name: &str, parts: &Parts) -> Node {
    let own = parts
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix(NODE)?.into(), value.clone())));
    Node { name: name.into(), parts: own.collect() }
}

/// A part's name, for people.
pub(crate) fn label(name: &str) -> String {
    match name {
        "host_kernel" => "the host's kernel".into(),
        "runtime_version" => "the runtime's version".into(),
        "configuration" => "the backend's configuration".into(),
        "plimsoll" => "Plimsoll's version".into(),
        _ if let Some(part) = name.strip_prefix(NODE) => format!("the node's {part}"),
        _ => name.strip_prefix("file:").map_or(format!("the {name}"), |f| format!("the {f} file")),
    }
}

/// `top` if it is a file, or else the files beneath it, in order.
pub(crate) fn files_beneath(top: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut left = vec![top.to_owned()];
    while let Some(path) = left.pop() {
        let found = path.metadata()?;
        if found.is_dir() {
            fs::read_dir(&path)?
                .try_for_each(|entry| entry.map(|entry| left.push(entry.path())))?;
        } else if found.is_file() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn pin(top: &Path, known: Option<&PinnedFile>) -> io::Result<PinnedFile> {
    /// For a file that was touched after its acceptance, and is otherwise read at every launch.
    static SEEN: PerProcess<Mutex<BTreeMap<PathBuf, PinnedFile>>> = PerProcess::new(Mutex::default);

    let files = files_beneath(top)?;
    let mut file_id = Hasher::default();
    for path in &files {
        file_id.add(format!("{path:?} {}", os::identity(&path.metadata()?)?));
    }
    let file_id = file_id.hex();
    let seen = lock(&SEEN).get(top).cloned();
    if let Some(same) = known.into_iter().chain(&seen).find(|pinned| pinned.file_id == file_id) {
        return Ok(same.clone());
    }
    let mut hasher = Hasher::default();
    for path in &files {
        match (Hasher::of_file(path)?, path.strip_prefix(top).unwrap_or(path)) {
            (content, _) if path == top => hasher = content,
            (content, name) => hasher.list(&content, name),
        }
    }
    let pinned =
        PinnedFile { path: top.to_string_lossy().into(), file_id, digest: hasher.digest() };
    lock(&SEEN).insert(top.to_owned(), pinned.clone());
    Ok(pinned)
}
