//! An acceptance report, and where reports are kept.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use plimsoll_core::Tier;
use serde::{Deserialize, Serialize};

use crate::digest::Hasher;
use crate::fingerprint::PinnedFile;
use crate::storage;

pub(crate) const VERSION: u32 = 1;

/// The acceptance test of one class on one backend. Its serde form is the file that is kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    pub(crate) version: u32,
    /// A random identifier, which the audit log has too.
    pub id: String,
    /// When the test began: RFC 3339, in UTC.
    pub time: String,
    /// The account that ran it.
    pub tested_by: String,
    /// The machine's name.
    pub host: String,
    /// The class of workload.
    pub class: String,
    /// The class's floor.
    pub floor: Tier,
    /// The backend's name.
    pub backend: String,
    /// In a cluster, where each node has a report of its own: the node's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The tier that the backend declares. It is verified only if the test passed.
    pub tier: Tier,
    /// Whether every step passed.
    pub passed: bool,
    /// The seven steps.
    pub steps: Vec<Step>,
    /// What the result is pinned to: each part by its name.
    pub fingerprint: BTreeMap<String, String>,
    pub(crate) files: BTreeMap<String, PinnedFile>,
}

/// One step of the acceptance test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// From 1 to 7.
    pub number: u8,
    /// What it tests.
    pub name: String,
    /// Whether it was carried out, and all of its findings passed.
    pub passed: bool,
    /// What was found.
    pub findings: Vec<Finding>,
}

/// One thing that a step found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// Whether it is as it should be.
    pub passed: bool,
    /// For people. It can quote the sandbox, so show it as text.
    pub text: String,
}

impl Report {
    /// Its time, to the minute.
    pub(crate) fn date(&self) -> String {
        format!("{} UTC", self.time.get(..16).unwrap_or(&self.time).replace('T', " "))
    }

    /// Where it is kept for good.
    pub(crate) fn dated_path(&self, state_dir: &Path) -> PathBuf {
        let second = self.time.get(..19).unwrap_or_default().replace(':', "");
        state_dir.join(format!("acceptance/{second}Z-{}.json", self.id))
    }

    /// What it is the report on.
    pub(crate) fn subject(&self) -> Subject<'_> {
        Subject { class: &self.class, backend: &self.backend, node: self.node.as_deref() }
    }
}

/// A class on a backend, and in a cluster on one node.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) class: &'a str,
    pub(crate) backend: &'a str,
    pub(crate) node: Option<&'a str>,
}

impl Subject<'_> {
    /// Where the gate finds a copy of its latest report. Names can hold anything, so the file is named by their digest.
    pub(crate) fn latest_path(self, state_dir: &Path) -> PathBuf {
        let name =
            Hasher::default().add(self.class.to_lowercase()).add([0]).add(self.backend).hex();
        let mut path = state_dir.join("acceptance/latest").join(&name[..32]);
        path.extend(self.node.map(|node| Hasher::default().add(node).hex()[..32].to_owned()));
        path.with_extension("json")
    }

    /// It blocks.
    pub(crate) fn latest(self, state_dir: &Path) -> Result<Option<Report>, String> {
        let path = self.latest_path(state_dir);
        match read(&path) {
            Ok(report) if is_in_place(&report, &path, state_dir) => Ok(Some(report)),
            Ok(_) => Err(format!("its report {path:?} is another's, or from a later Plimsoll")),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(format!("its report {path:?} cannot be read: {cause}")),
        }
    }

    /// For a subject without a node: the latest report on each node, where that can be read. It blocks.
    pub(crate) fn latest_on_nodes(self, state_dir: &Path) -> Vec<Report> {
        let folder = self.latest_path(state_dir).with_extension("");
        let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let read_own =
            |path: PathBuf| read(&path).ok().filter(|own| is_in_place(own, &path, state_dir));
        let mut reports = Vec::from_iter(paths.filter_map(read_own));
        reports.sort_by(|one, other| one.node.cmp(&other.node));
        reports
    }
}

fn read(path: &Path) -> io::Result<Report> {
    Ok(serde_json::from_str(&storage::read_text(path)?)?)
}

fn is_in_place(report: &Report, path: &Path, state_dir: &Path) -> bool {
    report.version == VERSION && report.subject().latest_path(state_dir) == path
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_gate_finds_a_report_of_format_1() {
        let evidence = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/formats/v1/evidence");
        let subject = super::Subject { class: "Drafts", backend: "gvisor", node: None };
        let report = subject.latest(evidence.as_ref()).unwrap().unwrap();
        assert!(report.passed && report.files.contains_key("runsc"));
    }
}
