//! The check downstream: of saved results, or of a log, one line at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use ed25519_dalek::VerifyingKey;
use encoding_rs_io::DecodeReaderBytesBuilder;
use plimsoll_core::internal::{clip, shortfall};
use plimsoll_core::{Error, ErrorKind, ExecutionResult, Floor, Result, Setting, Tier};
use serde::Serialize;

use super::line::{Line, MAX_LINE_BYTES};
use super::{keys, log};

/// Checks a saved result, or an audit log, without trusting whoever passed it on.
///
/// ```no_run
/// # use plimsoll_assure::Verifier;
/// # use plimsoll_core::Tier;
/// let verifier = Verifier::new(Tier::Kernel).class("client-files").key("audit.key.pub")?;
/// let verified = verifier.check_file("evidence/audit.jsonl")?;
/// println!("{} runs", verified.runs);
/// # Ok::<(), plimsoll_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Verifier {
    floor: Floor,
    class: Option<String>,
    key: Option<VerifyingKey>,
    head: Option<String>,
}

/// What a [`Verifier`] found in a file that passed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Verified {
    /// How many lines of a log, or saved results, there are.
    pub records: u64,
    /// How many runs were held to the floor.
    pub runs: u64,
    /// How many of those have no end on record: they still run, or their host crashed.
    pub unfinished: u64,
    /// How many refusals a log has.
    pub refusals: u64,
    /// How many times a log's unfinished last line was dropped, as after a crash.
    pub repairs: u64,
    /// The hash of a log's last line. Keep it elsewhere, for [`Verifier::head`].
    pub head: Option<String>,
    /// The public key that signed every line of a log, as base64.
    pub signer: Option<String>,
}

type Checked<T> = std::result::Result<T, String>;
type Visit<'a> = &'a mut dyn FnMut(&Line);

impl Verifier {
    /// Demands that every run met this floor, as well as its own.
    pub fn new(floor: impl Into<Floor>) -> Verifier {
        Verifier { floor: floor.into(), class: None, key: None, head: None }
    }

    /// Holds only this class's runs to the floor, and demands that the file knows the class.
    pub fn class(self, name: &str) -> Verifier {
        Verifier { class: Some(name.to_lowercase()), ..self }
    }

    /// Demands a log whose every line was signed with the public key in this PEM file.
    pub fn key(self, path: impl AsRef<Path>) -> Result<Verifier> {
        Ok(Verifier { key: Some(keys::read_public(path.as_ref())?), ..self })
    }

    /// Demands a log that still has the line with this hash, which shows that it was not cut before.
    pub fn head(self, hash: &str) -> Verifier {
        let hash = hash.trim().to_lowercase();
        Verifier { head: Some(format!("sha256:{}", hash.trim_start_matches("sha256:"))), ..self }
    }

    /// Checks a file, and blocks meanwhile. Of a log that is in use, it checks what is there now.
    pub fn check_file(&self, path: impl AsRef<Path>) -> Result<Verified> {
        self.visit_file(path.as_ref(), &mut |_| ())
    }

    /// Also shows `visit` each line of a log, once that line has passed.
    pub(crate) fn visit_file(&self, path: &Path, visit: Visit<'_>) -> Result<Verified> {
        let opened = File::open(path).and_then(|file| {
            if !file.metadata()?.is_file() {
                return Ok(file.take(u64::MAX));
            }
            // A file system without locks has no writer either.
            let _ = log::lock(&file, File::try_lock_shared);
            let length = file.metadata()?.len();
            let _ = file.unlock();
            Ok(file.take(length))
        });
        self.visit(opened.map_err(|e| Error::invalid(format!("cannot read {path:?}: {e}")))?, visit)
    }

    /// Checks a stream. Memory does not grow with the length of a log.
    pub fn check(&self, stream: impl Read) -> Result<Verified> {
        self.visit(stream, &mut |_| ())
    }

    fn visit(&self, stream: impl Read, visit: Visit<'_>) -> Result<Verified> {
        // UTF-8 passes through unrepaired, so a damaged byte still fails its line's hash.
        let mut stream =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(stream);
        let mut first = Vec::new();
        let found =
            stream.by_ref().take(64).read_to_end(&mut first).map_err(unread).and_then(|_| {
                let whole = BufReader::with_capacity(1 << 16, first.as_slice().chain(stream));
                match first.windows(5).any(|word| word == br#""seq""#) {
                    true => self.check_log(whole, visit),
                    false => self.check_results(whole),
                }
            });
        found.map_err(|why| Error::new(ErrorKind::NotVerified, why).nothing_ran())
    }

    fn check_results(&self, stream: impl Read) -> Checked<Verified> {
        if self.key.is_some() || self.head.is_some() {
            return Err("it is not a log, and only a log has a signature and a head".into());
        }
        let mut verified = Verified::default();
        for result in serde_json::Deserializer::from_reader(stream).into_iter::<ExecutionResult>() {
            let result = result.map_err(|cause| {
                let cause = clip(&cause.to_string(), 200);
                format!("it is neither an audit log nor the JSON of a result: {cause}")
            })?;
            result.require(result.floor().clone()).map_err(|error| error.to_string())?;
            verified.records += 1;
            if self.is_chosen(result.class()) {
                result.require(self.floor.clone()).map_err(|error| error.to_string())?;
                verified.runs += 1;
            }
        }
        self.conclude(verified.runs > 0, verified)
    }

    fn check_log(&self, mut stream: impl BufRead, visit: Visit<'_>) -> Checked<Verified> {
        let mut verified = Verified::default();
        let mut bytes = Vec::new();
        let mut number = 0_u64;
        let mut key = self.key;
        let mut has_head = self.head.is_none();
        let mut knows_class = false;
        let mut ended = 0;
        loop {
            bytes.clear();
            let mut next = stream.by_ref().take(MAX_LINE_BYTES as u64 + 1);
            if next.read_until(b'\n', &mut bytes).map_err(unread)? == 0 {
                break;
            }
            number += 1;
            if bytes.trim_ascii().is_empty() {
                continue;
            }
            let line = self.check_line(&bytes, &verified, &mut key);
            let line = line.map_err(|why| format!("line {number} {why}"))?;
            visit(&line);
            if self.is_chosen(line.class.as_deref()) {
                knows_class = true;
                verified.runs += u64::from(line.event == "start");
                ended += u64::from(line.event == "run");
                verified.refusals += u64::from(line.event == "refusal");
            }
            verified.repairs += u64::from(line.event == "repair");
            has_head |= self.head.as_ref() == Some(&line.hash);
            verified.records += 1;
            (verified.head, verified.signer) = (Some(line.hash), line.key);
        }
        if !has_head {
            return Err("no line has the hash that was given: the log was cut or rewritten".into());
        }
        // A run that began in an earlier log ends in this one.
        verified.unfinished = verified.runs.saturating_sub(ended);
        self.conclude(knows_class, verified)
    }

    fn check_line(
        &self,
        bytes: &[u8],
        before: &Verified,
        key: &mut Option<VerifyingKey>,
    ) -> Checked<Line> {
        let line = Line::open(bytes).map_err(|why| match bytes.last() {
            _ if bytes.len() > MAX_LINE_BYTES => "is too long for a record".into(),
            Some(b'\n' | b'}') => why,
            _ => "is cut short. If a crash did that, the next run repairs it".into(),
        })?;
        let due = before.records + 1;
        let seq = line.seq;
        if seq != due {
            return Err(format!(
                "is record {seq}, where {due} is due: lines were removed, added or reordered"
            ));
        }
        if line.prev != before.head {
            return Err("does not follow from the line before it: one of them was replaced".into());
        }
        if due == 1 && key.is_none() {
            *key = line.key.as_deref().and_then(keys::from_name);
        }
        if line.key != key.as_ref().map(keys::name)
            || key.is_some_and(|key| !line.is_signed_by(&key))
        {
            let whose = if self.key.is_some() { "the key that was given" } else { "the log's key" };
            return Err(format!("is not signed with {whose}"));
        }
        if matches!(&*line.event, "start" | "run") {
            self.check_run(&line)?;
        }
        Ok(line)
    }

    fn check_run(&self, line: &Line) -> Checked<()> {
        let (Some(tier), Some(controls), Some(own)) = (line.tier, &line.controls, line.floor)
        else {
            return Err("is a run without its tier, controls or floor".into());
        };
        let base =
            if self.is_chosen(line.class.as_deref()) { &self.floor } else { &Tier::Process.into() };
        let mut own = Floor::from(own);
        if let Some(demanded) = &line.floor_controls {
            for (name, how) in demanded.iter() {
                own = own.with(name.clone(), how);
            }
        }
        match shortfall(&own, tier, controls).or_else(|| shortfall(base, tier, controls)) {
            Some(why) => {
                let class = line.class.as_deref().unwrap_or("");
                let hint = match self.class {
                    None => format!(" ({} checks one class)", Setting::CLASS),
                    Some(_) => String::new(),
                };
                Err(format!("is a run of the class {class:?}, and {why}{hint}"))
            }
            None => Ok(()),
        }
    }

    fn is_chosen(&self, class: Option<&str>) -> bool {
        self.class.is_none() || self.class == class.map(str::to_lowercase)
    }

    /// Fails a file that has no record to check, so that an empty file does not pass.
    fn conclude(&self, knows_class: bool, verified: Verified) -> Checked<Verified> {
        match &self.class {
            _ if verified.records == 0 => Err("it holds no record".into()),
            Some(class) if !knows_class => {
                Err(format!("it holds no record of the class {class:?}"))
            }
            _ => Ok(verified),
        }
    }
}

fn unread(cause: io::Error) -> String {
    format!("it cannot be read: {cause}")
}
