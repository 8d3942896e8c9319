use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::captured_output::CapturedOutput;
use super::collected_file::{CollectedFile, Uncollected};
use super::exit::Exit;
use super::termination::Termination;
use super::usage::Usage;
use crate::error::{Error, ErrorKind, Result};
use crate::isolation::{Boundary, Control, Controls, Danger, Floor, Note, Tier};
use crate::os::random_id;
use crate::request::NetworkRequest;

/// What one command did, and the wall that it did it behind.
///
/// It is also a record: its serde form is what `plimsoll run --json` prints.
#[derive(Clone, Debug, PartialEq)]
pub struct ExecutionResult {
    pub(crate) id: String,
    pub(crate) started_at: SystemTime,
    pub(crate) plimsoll_version: String,
    pub(crate) tier: Tier,
    pub(crate) floor: Floor,
    pub(crate) class: Option<String>,
    pub(crate) unlogged: Option<String>,
    pub(crate) backend: String,
    pub(crate) runtime_version: String,
    pub(crate) image: Option<String>,
    pub(crate) saved_image: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) controls: Controls,
    pub(crate) dangers: BTreeSet<Danger>,
    pub(crate) evidence: BTreeMap<String, String>,
    pub(crate) termination: Termination,
    pub(crate) limits_reached: BTreeSet<Control>,
    pub(crate) usage: Usage,
    pub(crate) stdout: CapturedOutput,
    pub(crate) stderr: CapturedOutput,
    pub(crate) files: Vec<CollectedFile>,
    pub(crate) uncollected: Vec<Uncollected>,
    pub(crate) requests: Vec<NetworkRequest>,
    pub(crate) notes: Vec<Note>,
    pub(crate) stdin_read: Option<u64>,
}

impl ExecutionResult {
    /// Checks again, anywhere downstream, that this ran at or above `floor`.
    pub fn require(&self, floor: impl Into<Floor>) -> Result<&ExecutionResult> {
        match floor.into().shortfall(self.tier, &self.controls) {
            None => Ok(self),
            Some(why) => Err(Error::new(ErrorKind::FloorNotMet, format!("result rejected: {why}"))),
        }
    }

    /// The tier of the wall, as observed at launch.
    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// How the command ended.
    pub fn termination(&self) -> Termination {
        self.termination
    }

    /// Whether the program exited by itself with status 0.
    pub fn success(&self) -> bool {
        self.termination == Termination::Exited { code: 0 }
    }

    /// What was kept of standard output.
    pub fn stdout(&self) -> &[u8] {
        &self.stdout.bytes
    }

    /// What was kept of standard error.
    pub fn stderr(&self) -> &[u8] {
        &self.stderr.bytes
    }

    /// Standard output as text, with U+FFFD for bytes that are not UTF-8.
    pub fn stdout_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.stdout())
    }

    /// Standard error as text, with U+FFFD for bytes that are not UTF-8.
    pub fn stderr_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.stderr())
    }

    /// Whether the middle of standard output was left out.
    pub fn stdout_truncated(&self) -> bool {
        self.stdout.truncated
    }

    /// Whether the middle of standard error was left out.
    pub fn stderr_truncated(&self) -> bool {
        self.stderr.truncated
    }

    /// Time and memory used.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// The limits that are known to have stopped the command or denied it something.
    pub fn limits_reached(&self) -> &BTreeSet<Control> {
        &self.limits_reached
    }

    /// The files that [`Request::collect`](crate::Request::collect) took out, by name.
    pub fn files(&self) -> &[CollectedFile] {
        &self.files
    }

    /// The bytes of one collected file, unless they were written to a host folder instead.
    pub fn file(&self, name: impl AsRef<Path>) -> Option<&[u8]> {
        self.files.iter().find(|file| file.name == name.as_ref())?.bytes.as_deref()
    }

    /// What should have been collected and was not.
    pub fn uncollected(&self) -> &[Uncollected] {
        &self.uncollected
    }

    /// What the sandbox asked of its [`Network`](crate::Network) while this ran, or since the last result.
    pub fn requests(&self) -> &[NetworkRequest] {
        &self.requests
    }

    /// What the caller should know, although the run went ahead.
    pub fn notes(&self) -> &[Note] {
        &self.notes
    }

    /// How many bytes of its standard input the program read, if that was measured.
    pub fn stdin_read(&self) -> Option<u64> {
        self.stdin_read
    }

    /// The floor that was in force.
    pub fn floor(&self) -> &Floor {
        &self.floor
    }

    /// How each control was applied.
    pub fn controls(&self) -> &Controls {
        &self.controls
    }

    /// The opt-ins that weakened the wall.
    pub fn dangers(&self) -> &BTreeSet<Danger> {
        &self.dangers
    }

    /// See [`Boundary::evidence`].
    pub fn evidence(&self) -> &BTreeMap<String, String> {
        &self.evidence
    }

    /// The name of the backend that raised the wall.
    pub fn backend(&self) -> &str {
        &self.backend
    }

    /// See [`Boundary::runtime_version`].
    pub fn runtime_version(&self) -> &str {
        &self.runtime_version
    }

    /// See [`Boundary::image`].
    pub fn image(&self) -> Option<&str> {
        self.image.as_deref()
    }

    /// The digest of the image that [`Request::save_image`](crate::Request::save_image) saved. Its parent is
    /// [`image`](ExecutionResult::image).
    pub fn saved_image(&self) -> Option<&str> {
        self.saved_image.as_deref()
    }

    /// The user that it ran as, if not the default one.
    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// The class of workload, if the request named one.
    pub fn class(&self) -> Option<&str> {
        self.class.as_deref()
    }

    /// The caller's [labels](crate::Spec::label).
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.labels
    }

    /// Under a policy: why the end of this run could not be written to the audit log, if it could not.
    pub fn unlogged(&self) -> Option<&str> {
        self.unlogged.as_deref()
    }

    /// A random identifier of this run.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// When the command started.
    pub fn started_at(&self) -> SystemTime {
        self.started_at
    }

    /// The version of Plimsoll that ran it.
    pub fn plimsoll_version(&self) -> &str {
        &self.plimsoll_version
    }

    /// The record of a command that is about to start.
    pub(crate) fn begin(
        backend: &str,
        wall: &Boundary,
        floor: Floor,
        class: Option<String>,
    ) -> Result<Self> {
        Ok(ExecutionResult {
            id: random_id()?,
            started_at: SystemTime::now(),
            plimsoll_version: env!("CARGO_PKG_VERSION").into(),
            tier: wall.tier,
            floor,
            class,
            unlogged: None,
            backend: backend.into(),
            runtime_version: wall.runtime_version.clone(),
            image: wall.image.clone(),
            saved_image: None,
            user: None,
            labels: BTreeMap::new(),
            controls: wall.controls.clone(),
            dangers: wall.dangers.clone(),
            evidence: wall.evidence.clone(),
            termination: Termination::Unknown,
            limits_reached: BTreeSet::new(),
            usage: Usage::default(),
            stdout: CapturedOutput::default(),
            stderr: CapturedOutput::default(),
            files: Vec::new(),
            uncollected: Vec::new(),
            requests: Vec::new(),
            notes: wall.notes.clone(),
            stdin_read: None,
        })
    }

    pub(crate) fn end(&mut self, exit: Exit, wall: Duration) {
        // The record holds microseconds, and must read back equal.
        let whole = |time: Duration| Duration::from_micros(time.as_micros() as u64);
        let (wall, cpu) = (whole(wall), exit.cpu.map(whole));
        self.usage = Usage { wall, cpu, peak_memory: exit.peak_memory };
        self.termination = exit.termination;
        self.stdin_read = exit.stdin_read;
        self.notes.extend(exit.notes);
        self.limits_reached = exit.limits_reached;
        self.limits_reached.extend(match exit.termination {
            Termination::TimedOut => Some(Control::WALL_TIME),
            Termination::CpuLimit => Some(Control::CPU_TIME),
            Termination::MemoryLimit => Some(Control::MEMORY),
            Termination::TaskLimit => Some(Control::TASKS),
            Termination::DiskLimit => Some(Control::DISK),
            Termination::OutputLimit => Some(Control::OUTPUT),
            _ => None,
        });
    }

    /// A copy with no collected file. Call it before the output is put in.
    pub(crate) fn without_content(&mut self) -> ExecutionResult {
        let files = mem::take(&mut self.files);
        let bare = self.clone();
        self.files = files;
        bare
    }

    /// Moves the result out of an owner that implements `Drop`, without copying output or files.
    pub(crate) fn take(&mut self) -> ExecutionResult {
        let (stdout, stderr) = (mem::take(&mut self.stdout), mem::take(&mut self.stderr));
        let files = mem::take(&mut self.files);
        ExecutionResult { stdout, stderr, files, ..self.clone() }
    }
}
