//! A tool's reply: short text for the model, and the same as fields for programs.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use plimsoll::Termination::{CpuLimit, DiskLimit, MemoryLimit, TaskLimit};
use plimsoll::{Error, Evaluation, ExecutionResult, Language, RichOutput, Tier};
use rmcp::model::{CallToolResult, ContentBlock, JsonObject, ResourceContents};
use serde::Serialize;

use super::decode::{self, DecodeOutcome};
use super::pictures::{self, MAX_DECODE_CPU_SECONDS, MAX_DECODE_MEMORY};
use crate::terminal;

const MAX_PICTURES: usize = 8;
const MAX_DISPLAYS: usize = 8;
const MAX_RESOURCE_BYTES: usize = 4 << 20;
/// It stands for the middle of a text, with the whole size between its two parts.
pub(super) const CUT_MARK: [&str; 2] = ["[... the middle of ", " bytes is cut ...]"];

const NOT_IN_URI: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
const PDF: &[u8] = b"%PDF-";

#[derive(Default)]
pub(super) struct Reply {
    /// Plimsoll's own words. They come first, so that no output can pass for them.
    head: String,
    body: String,
    /// As the sandbox gave them. Only `check_pictures` lets them into the reply.
    unchecked_pictures: Vec<Vec<u8>>,
    pictures: Vec<ContentBlock>,
    resources: Vec<ContentBlock>,
    fields: JsonObject,
    is_error: bool,
}

impl Reply {
    pub(super) fn at(tier: Tier, what: &str) -> Reply {
        Reply { head: format!("[tier: {tier}] {what}"), ..Reply::default() }.with("tier", tier)
    }

    pub(super) fn refusal(error: &Error) -> Reply {
        let what = if error.may_have_run() { "failed" } else { "refused, and nothing ran" };
        let reply = Reply {
            head: format!("[tier: none] {what}: {error}"),
            is_error: true,
            ..Reply::default()
        };
        reply.with("tier", ()).with("error", error)
    }

    pub(super) fn ended(result: &ExecutionResult) -> Reply {
        let mut reply = Reply::at(result.tier(), &result.termination().to_string());
        reply.is_error = !result.success();
        if let MemoryLimit | CpuLimit | TaskLimit | DiskLimit = result.termination() {
            reply = reply
                .note("That limit is the whole sandbox's, so jobs and variables may be gone too.");
        }
        // A failure has them in its notes.
        let denials = result
            .requests()
            .iter()
            .filter_map(|request| request.reason.as_ref())
            .filter(|_| result.success());
        let denials = denials.collect::<std::collections::BTreeSet<_>>().into_iter().take(5);
        for why in denials {
            reply = reply.note(&format!("A request was denied: {why}."));
        }
        reply.notes_of(result).with("id", result.id()).with("termination", result.termination())
    }

    /// The `notes` field has every line of Plimsoll's own as text, so the kinds go in a field of their own.
    fn notes_of(mut self, result: &ExecutionResult) -> Reply {
        for note in result.notes() {
            self = self.note(&format!("Note: {note}."));
        }
        self.with("result_notes", result.notes())
    }

    pub(super) fn ran(result: &ExecutionResult, max_bytes: usize) -> Reply {
        Reply::ended(result).section("stdout", result.stdout(), max_bytes).section(
            "stderr",
            result.stderr(),
            max_bytes,
        )
    }

    pub(super) fn evaluated(cell: Evaluation, language: Language, max_bytes: usize) -> Reply {
        let mut reply = Reply::ran(&cell.result, max_bytes).section(
            "value",
            cell.value.unwrap_or_default().as_bytes(),
            max_bytes,
        );
        if language != Language::Shell {
            reply = reply.with("state_kept", cell.state_kept).with("fresh", cell.fresh);
            reply = match (cell.state_kept, cell.fresh, cell.result.success()) {
                (false, ..) => reply.note("The interpreter has ended, and its variables are gone."),
                (_, true, _) => reply.note("This ran in a new interpreter."),
                (_, _, false) => reply.note("Its variables are kept."),
                _ => reply,
            };
        }
        Reply { unchecked_pictures: cell.pictures, ..reply.displays(&cell.displays, max_bytes) }
    }

    fn displays(mut self, all: &[RichOutput], max_bytes: usize) -> Reply {
        // A table comes as CSV and then as HTML, and a model needs it only once.
        let is_repeat = |index: usize| {
            all[index].media_type == "text/html"
                && index > 0
                && all[index - 1].media_type == "text/csv"
        };
        let shown = Vec::from_iter(
            (0..all.len()).filter(|index| !is_repeat(*index)).map(|index| &all[index]),
        );
        let mut left_out = shown.len().saturating_sub(MAX_DISPLAYS);
        for (number, RichOutput { media_type, text, .. }) in (1..=MAX_DISPLAYS).zip(shown) {
            if text.len() > max_bytes {
                left_out += 1;
                continue;
            }
            let contents =
                ResourceContents::text(terminal::escape(text), format!("sandbox:display/{number}"));
            self.resources.push(ContentBlock::resource(contents.with_mime_type(media_type)));
        }
        match left_out {
            0 => self,
            count => self.note(&format!("Displays left out: {count}. A reply has up to {MAX_DISPLAYS}, of up to {max_bytes} bytes each.")),
        }
    }

    pub(super) fn file(
        tier: Tier,
        path: &Path,
        bytes: Vec<u8>,
        is_cut: bool,
        max_bytes: usize,
    ) -> Reply {
        let more = if is_cut { "more than " } else { "" };
        let mut reply = Reply::at(tier, &format!("read {more}{} bytes", bytes.len()));
        match decode::format(&bytes) {
            Some(_) if !is_cut => Reply { unchecked_pictures: vec![bytes], ..reply },
            _ if is_binary(&bytes) && bytes.len() <= MAX_RESOURCE_BYTES => {
                let path = percent_encode(path.as_os_str().as_encoded_bytes(), NOT_IN_URI);
                let contents = ResourceContents::blob(STANDARD.encode(&bytes), format!("sandbox://{path}"));
                let media_type = if bytes.starts_with(PDF) { "application/pdf" } else { "application/octet-stream" };
                reply.resources.push(ContentBlock::resource(contents.with_mime_type(media_type)));
                reply.note("It is not text, so it comes as a resource. Look at it with run_code.")
            }
            _ if is_binary(&bytes) => reply.note("It is not text, and a resource has at most 4 MiB. Look at it with run_code."),
            _ if bytes.len() > max_bytes => reply
                .note("Its middle is cut. Read the rest with `offset` and `limit`, and change it only with edit_file.")
                .section("content", &bytes, max_bytes),
            _ => reply.content(&bytes, max_bytes),
        }
    }

    /// Adds text of a file, with a warning if writing it back would change it.
    pub(super) fn content(self, bytes: &[u8], max_bytes: usize) -> Reply {
        let is_exact = !is_binary(bytes) && str::from_utf8(bytes).is_ok();
        let warning = "It is not UTF-8 text, so some bytes are shown replaced. Never write it back: change it with edit_file or run_code.";
        if is_exact { self } else { self.note(warning) }.section("content", bytes, max_bytes)
    }

    pub(super) fn failed(self) -> Reply {
        Reply { is_error: true, ..self }
    }

    /// Makes it an error that says why, if there is a reason.
    pub(super) fn failed_with(self, reason: Option<String>) -> Reply {
        match reason {
            Some(reason) => self.note(&format!("Failed: {reason}.")).failed(),
            None => self,
        }
    }

    /// An ending that was asked for is no error.
    pub(super) fn expected(self, was_asked_for: bool) -> Reply {
        Reply { is_error: self.is_error && !was_asked_for, ..self }
    }

    pub(super) fn note(mut self, note: &str) -> Reply {
        self.head += &format!("\n{note}");
        self
    }

    pub(super) fn with(mut self, name: &str, value: impl Serialize) -> Reply {
        self.fields.insert(name.into(), serde_json::to_value(value).unwrap_or_default());
        self
    }

    /// Adds text of the sandbox's, cut to about `room` bytes.
    pub(super) fn section(mut self, name: &str, bytes: &[u8], max_bytes: usize) -> Reply {
        if bytes.is_empty() {
            return self;
        }
        // Escapes make text longer, so it is cut after them, and what cannot matter is dropped before.
        let shown = |bytes| terminal::escape(&String::from_utf8_lossy(bytes));
        let text = match Some(bytes).filter(|bytes| bytes.len() <= max_bytes).map(shown) {
            Some(text) if text.len() <= max_bytes => text,
            _ => {
                let half = (max_bytes / 2).min(bytes.len());
                let head = shown(&bytes[..half]);
                let tail = shown(&bytes[bytes.len() - half..]);
                let head = &head[..head.floor_char_boundary(max_bytes / 2)];
                let tail =
                    &tail[tail.ceil_char_boundary(tail.len().saturating_sub(max_bytes / 2))..];
                format!("{head}\n{}\n{tail}", CUT_MARK.join(&bytes.len().to_string()))
            }
        };
        self.body += &format!("\n--- {name} ---\n{}", text.strip_suffix('\n').unwrap_or(&text));
        self.with(name, text)
    }

    /// Adds each picture that a model can take, and says what became of the others.
    pub(super) async fn check_pictures(mut self) -> Reply {
        let unchecked = std::mem::take(&mut self.unchecked_pictures);
        if unchecked.len() > MAX_PICTURES {
            self = self.note(&format!(
                "Only the first {MAX_PICTURES} of {} pictures are shown.",
                unchecked.len()
            ));
        }
        for (number, bytes) in (1..=MAX_PICTURES).zip(unchecked) {
            let outcome = match pictures::check(bytes).await {
                Ok(DecodeOutcome::Fits(picture)) => {
                    self.pictures.push(ContentBlock::image(picture.base64, picture.media_type));
                    continue;
                }
                Ok(DecodeOutcome::Scaled { picture, from, to }) => {
                    self.pictures.push(ContentBlock::image(picture.base64, picture.media_type));
                    format!("is scaled from {}x{} to {}x{} pixels", from[0], from[1], to[0], to[1])
                }
                Ok(DecodeOutcome::Damaged) => {
                    "is left out: it does not decode as PNG, JPEG, GIF or WebP. Write it again"
                        .into()
                }
                Ok(DecodeOutcome::TooCostly) => format!(
                    "is left out: it cannot be decoded within {} GiB and {MAX_DECODE_CPU_SECONDS} s. Make a smaller one",
                    MAX_DECODE_MEMORY >> 30
                ),
                Err(error) => format!("is left out: {error}"),
            };
            self = self.note(&format!("Picture {number} {outcome}."));
        }
        self
    }

    /// Whether it has anything that its structured content lacks.
    pub(super) fn has_attachments(&self) -> bool {
        !self.pictures.is_empty() || !self.resources.is_empty()
    }

    pub(super) fn finish(self, is_structured: bool) -> CallToolResult {
        let notes: Vec<_> = self.head.lines().map(str::to_owned).collect();
        let Reply { head, body, pictures, resources, fields, is_error, .. } =
            self.with("notes", notes);
        let content =
            [vec![ContentBlock::text(terminal::escape(&head) + &body)], pictures, resources]
                .concat();
        let mut result = if is_error {
            CallToolResult::error(content)
        } else {
            CallToolResult::success(content)
        };
        result.structured_content = is_structured.then(|| fields.into());
        result
    }
}

fn is_binary(bytes: &[u8]) -> bool {
    bytes.contains(&0) || bytes.starts_with(PDF)
}
