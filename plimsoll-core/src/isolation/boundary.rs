use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;

use super::control::{Control, Controls, Enforcement};
use super::danger::Danger;
use super::node::Node;
use super::note::Note;
use super::tier::Tier;

/// A wall: what a backend declares that it can raise, or what was observed of one sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Boundary {
    pub(crate) tier: Tier,
    pub(crate) runtime_version: String,
    pub(crate) image: Option<String>,
    pub(crate) controls: Controls,
    pub(crate) dangers: BTreeSet<Danger>,
    pub(crate) evidence: BTreeMap<String, String>,
    advice: Vec<String>,
    #[serde(skip)]
    files: BTreeMap<String, PathBuf>,
    #[serde(skip)]
    pub(crate) notes: Vec<Note>,
    #[serde(skip)]
    is_in_cluster: bool,
    #[serde(skip)]
    node: Option<Node>,
}

impl Boundary {
    /// A wall of this tier, raised by this version of its runtime.
    ///
    /// It starts with the two controls that core applies to every backend: wall time and output.
    pub fn new(tier: Tier, runtime_version: impl Into<String>) -> Boundary {
        let bare = Boundary {
            tier,
            runtime_version: runtime_version.into(),
            image: None,
            controls: Controls::default(),
            dangers: BTreeSet::new(),
            evidence: BTreeMap::new(),
            advice: Vec::new(),
            files: BTreeMap::new(),
            notes: Vec::new(),
            is_in_cluster: false,
            node: None,
        };
        bare.with_controls([Control::WALL_TIME, Control::OUTPUT], Enforcement::Enforced)
    }

    /// Says how each of these controls is applied.
    #[must_use]
    pub fn with_controls(
        mut self,
        controls: impl IntoIterator<Item = Control>,
        how: Enforcement,
    ) -> Boundary {
        controls.into_iter().for_each(|control| self.controls.set(control, how));
        self
    }

    /// Says that these opt-ins took effect.
    #[must_use]
    pub fn with_dangers(mut self, dangers: impl IntoIterator<Item = Danger>) -> Boundary {
        self.dangers.extend(dangers);
        self
    }

    /// Says that the code sees the image with this digest.
    #[must_use]
    pub fn with_image(self, digest: Option<impl Into<String>>) -> Boundary {
        Boundary { image: digest.map(Into::into), ..self }
    }

    /// Adds one observed fact.
    #[must_use]
    pub fn with_evidence(mut self, name: impl Into<String>, fact: impl ToString) -> Boundary {
        self.evidence.insert(name.into(), fact.to_string());
        self
    }

    /// Tells the operator how to get a stronger wall on this host.
    #[must_use]
    pub fn with_advice(mut self, advice: impl Into<String>) -> Boundary {
        self.advice.push(advice.into());
        self
    }

    /// Adds notes to every result of this sandbox.
    #[must_use]
    pub fn with_notes(mut self, notes: impl IntoIterator<Item = Note>) -> Boundary {
        self.notes.extend(notes);
        self
    }

    /// For [`Sandbox::declare`](crate::Sandbox::declare): names a host file or folder that the wall
    /// depends on, such as its runtime. An acceptance holds only while its content stays the same.
    #[must_use]
    pub fn with_file(mut self, name: impl Into<String>, path: impl Into<PathBuf>) -> Boundary {
        self.files.insert(name.into(), path.into());
        self
    }

    /// For Plimsoll's own backends: says that the wall is in a cluster, and once that is known, on which node.
    #[doc(hidden)]
    #[must_use]
    pub fn in_cluster(self, node: Option<Node>) -> Boundary {
        Boundary { is_in_cluster: true, node, ..self }
    }

    /// For Plimsoll's own crates.
    #[doc(hidden)]
    pub fn is_in_cluster(&self) -> bool {
        self.is_in_cluster
    }

    /// For Plimsoll's own crates.
    #[doc(hidden)]
    pub fn node(&self) -> Option<&Node> {
        self.node.as_ref()
    }

    /// The wall's tier.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// The name and version of what enforces the wall, such as `Linux 6.12.0`.
    pub fn runtime_version(&self) -> &str {
        &self.runtime_version
    }

    /// The digest of the image that the code sees, if it is not the host's programs.
    pub fn image(&self) -> Option<&str> {
        self.image.as_deref()
    }

    /// How each control is applied.
    pub fn controls(&self) -> &Controls {
        &self.controls
    }

    pub(crate) fn has(&self, control: &Control) -> bool {
        self.controls.get(control) != Enforcement::Absent
    }

    /// Whether a fork or a template saves the whole sandbox, with its files and its memory.
    pub(crate) fn is_copied_whole(&self) -> bool {
        self.has(&Control::MEMORY_FORKS)
    }

    /// The opt-ins that took effect.
    pub fn dangers(&self) -> &BTreeSet<Danger> {
        &self.dangers
    }

    /// The observed facts behind the tier. They are for people: names and wording may change.
    pub fn evidence(&self) -> &BTreeMap<String, String> {
        &self.evidence
    }

    /// How to get a stronger wall on this host.
    pub fn advice(&self) -> &[String] {
        &self.advice
    }

    /// The host files that a declared wall depends on, by name.
    pub fn files(&self) -> &BTreeMap<String, PathBuf> {
        &self.files
    }
}
