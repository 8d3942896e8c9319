//! For a backend whose sandboxes run on the machines of a cluster.

use std::collections::{BTreeMap, BTreeSet};

/// One machine of a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its name in the cluster.
    pub name: String,
    /// What its acceptance is pinned to, such as its kernel, each by its name.
    pub parts: BTreeMap<String, String>,
}

/// The nodes that a sandbox may be put on.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// Unless any will do.
    pub only: Option<BTreeSet<String>>,
    /// Those that have just been refused for this request.
    pub avoided: BTreeSet<String>,
}

/// An account or a group that the cluster lets change its nodes, or the choice of their runtimes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Administrator {
    /// Its kind and its name.
    pub name: String,
    /// What it can change.
    pub changes: String,
    /// What gives it that right.
    pub through: String,
}
