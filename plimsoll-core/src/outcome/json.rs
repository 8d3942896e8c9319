//! The stored form of an [`ExecutionResult`]. Fields may be added within a version, and a reader
//! ignores those that it does not know. An added field needs a default, for the records that lack it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::captured_output::CapturedOutput;
use super::collected_file::{CollectedFile, Uncollected};
use super::result::ExecutionResult;
use super::termination::Termination;
use super::usage::Usage;
use crate::error::Result;
use crate::isolation::{Control, Controls, Danger, Floor, Note, Tier};
use crate::request::NetworkRequest;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record<'a> {
    #[serde(deserialize_with = "known_version")]
    version: u32,
    tier: Tier,
    floor: Tier,
    backend: Backend,
    termination: Termination,
    stdout: Cow<'a, str>,
    stderr: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr_base64: Option<String>,
    stdout_truncated: bool,
    stderr_truncated: bool,
    usage: Usage,
    limits_reached: BTreeSet<Control>,
    files: Vec<File>,
    uncollected: Vec<Uncollected>,
    #[serde(default)]
    requests: Vec<NetworkRequest>,
    #[serde(default)]
    notes: Vec<Note>,
    stdin_read: Option<u64>,
    controls: Controls,
    floor_controls: Controls,
    dangers: BTreeSet<Danger>,
    evidence: BTreeMap<String, String>,
    image: Option<String>,
    saved_image: Option<String>,
    user: Option<String>,
    class: Option<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    unlogged: Option<String>,
    id: String,
    started_at: String,
    plimsoll_version: String,
}

#[derive(Serialize, Deserialize)]
struct Backend {
    name: String,
    runtime_version: String,
}

#[derive(Serialize, Deserialize)]
struct File {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name_base64: Option<String>,
    size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes_base64: Option<String>,
}

impl Serialize for ExecutionResult {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (stdout, stdout_base64) = encode(self.stdout());
        let (stderr, stderr_base64) = encode(self.stderr());
        let files = self.files.iter().map(|file| {
            let (name, name_base64) = encode(file.name.as_os_str().as_encoded_bytes());
            let bytes_base64 = file.bytes.as_ref().map(|bytes| STANDARD.encode(bytes));
            File { name: name.into_owned(), name_base64, size: file.size, bytes_base64 }
        });
        let record = Record {
            version: VERSION,
            tier: self.tier,
            floor: self.floor.tier(),
            backend: Backend {
                name: self.backend.clone(),
                runtime_version: self.runtime_version.clone(),
            },
            termination: self.termination,
            stdout,
            stderr,
            stdout_base64,
            stderr_base64,
            stdout_truncated: self.stdout.truncated,
            stderr_truncated: self.stderr.truncated,
            usage: self.usage,
            limits_reached: self.limits_reached.clone(),
            files: files.collect(),
            uncollected: self.uncollected.clone(),
            requests: self.requests.clone(),
            notes: self.notes.clone(),
            stdin_read: self.stdin_read,
            controls: self.controls.clone(),
            floor_controls: self.floor.controls().clone(),
            dangers: self.dangers.clone(),
            evidence: self.evidence.clone(),
            image: self.image.clone(),
            saved_image: self.saved_image.clone(),
            user: self.user.clone(),
            class: self.class.clone(),
            labels: self.labels.clone(),
            unlogged: self.unlogged.clone(),
            id: self.id.clone(),
            started_at: humantime::format_rfc3339_nanos(self.started_at).to_string(),
            plimsoll_version: self.plimsoll_version.clone(),
        };
        record.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ExecutionResult {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let record = Record::deserialize(deserializer)?;
        let files = record.files.into_iter().map(|file| {
            Ok(CollectedFile {
                name: path_from(decode(file.name.into(), file.name_base64)?),
                size: file.size,
                bytes: file.bytes_base64.map(|bytes| decode("".into(), Some(bytes))).transpose()?,
            })
        });
        let mut floor = Floor::from(record.floor);
        for (control, how) in record.floor_controls.iter() {
            floor = floor.with(control.clone(), how);
        }
        Ok(ExecutionResult {
            id: record.id,
            unlogged: record.unlogged,
            started_at: humantime::parse_rfc3339(&record.started_at).map_err(de::Error::custom)?,
            plimsoll_version: record.plimsoll_version,
            tier: record.tier,
            floor,
            image: record.image,
            saved_image: record.saved_image,
            user: record.user,
            class: record.class,
            labels: record.labels,
            backend: record.backend.name,
            runtime_version: record.backend.runtime_version,
            controls: record.controls,
            dangers: record.dangers,
            evidence: record.evidence,
            termination: record.termination,
            limits_reached: record.limits_reached,
            usage: record.usage,
            stdout: CapturedOutput {
                bytes: decode(record.stdout, record.stdout_base64)?,
                truncated: record.stdout_truncated,
            },
            stderr: CapturedOutput {
                bytes: decode(record.stderr, record.stderr_base64)?,
                truncated: record.stderr_truncated,
            },
            files: files.collect::<Result<_, D::Error>>()?,
            uncollected: record.uncollected,
            requests: record.requests,
            notes: record.notes,
            stdin_read: record.stdin_read,
        })
    }
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        VERSION => Ok(VERSION),
        other => Err(de::Error::custom(format!(
            "this result has format version {other}, and this Plimsoll reads {VERSION}: upgrade it"
        ))),
    }
}

/// The bytes as lossy text, and as base64 too if the text lost anything.
fn encode(bytes: &[u8]) -> (Cow<'_, str>, Option<String>) {
    let text = String::from_utf8_lossy(bytes);
    let exact = matches!(text, Cow::Owned(_)).then(|| STANDARD.encode(bytes));
    (text, exact)
}

fn decode<E: de::Error>(text: Cow<'_, str>, exact: Option<String>) -> Result<Vec<u8>, E> {
    match exact {
        Some(exact) => STANDARD.decode(exact).map_err(E::custom),
        None => Ok(text.into_owned().into_bytes()),
    }
}

#[cfg(unix)]
fn path_from(bytes: Vec<u8>) -> PathBuf {
    <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into()
}

#[cfg(not(unix))]
fn path_from(bytes: Vec<u8>) -> PathBuf {
    String::from_utf8_lossy(&bytes).into_owned().into()
}
