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

    /// Where the gate finds a copy. Names can hold anything, so the file is named by their digest.
    pub(crate) fn latest_path(state_dir: &Path, class: &str, backend: &str) -> PathBuf {
        let name = Hasher::default().add(class.to_lowercase()).add([0]).add(backend).hex();
        state_dir.join(format!("acceptance/latest/{}.json", &name[..32]))
    }

    /// It blocks.
    pub(crate) fn latest(
        state_dir: &Path,
        class: &str,
        backend: &str,
    ) -> Result<Option<Report>, String> {
        let path = Report::latest_path(state_dir, class, backend);
        let read = storage::read_text(&path).and_then(|text| Ok(serde_json::from_str(&text)?));
        let is_ours = |report: &Report| {
            (report.version, &*report.backend, report.class.to_lowercase())
                == (VERSION, backend, class.to_lowercase())
        };
        match read {
            Ok(report) if is_ours(&report) => Ok(Some(report)),
            Ok(_) => Err(format!("its report {path:?} is another's, or from a later Plimsoll")),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(format!("its report {path:?} cannot be read: {cause}")),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_gate_finds_a_report_of_format_1() {
        let evidence = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/formats/v1/evidence");
        let report = super::Report::latest(evidence.as_ref(), "Drafts", "gvisor").unwrap().unwrap();
        assert!(report.passed && report.files.contains_key("runsc"));
    }
}
