//! A tool's reply: short text for the model, and the same as fields for programs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plimsoll::{Error, Evaluation, ExecutionResult, Language, Tier};
use rmcp::model::{CallToolResult, ContentBlock, JsonObject};
use serde::Serialize;

use crate::terminal;

/// What the large models' APIs take, once it is base64.
const LARGEST_PICTURE: usize = 3_750_000;
const MOST_PICTURES: usize = 8;

#[derive(Default)]
pub(super) struct Reply {
    /// Plimsoll's own words. They come first, so that no output can pass for them.
    head: String,
    body: String,
    pictures: Vec<ContentBlock>,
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
        let denials = result.requests().iter().filter_map(|request| request.reason.as_ref());
        let denials = denials.collect::<std::collections::BTreeSet<_>>().into_iter().take(5);
        let reply =
            denials.fold(reply, |reply, why| reply.note(&format!("A request was denied: {why}.")));
        reply.with("id", result.id()).with("termination", result.termination())
    }

    pub(super) fn ran(result: &ExecutionResult, room: usize) -> Reply {
        Reply::ended(result).section("stdout", result.stdout(), room).section(
            "stderr",
            result.stderr(),
            room,
        )
    }

    pub(super) fn evaluated(cell: Evaluation, language: Language, room: usize) -> Reply {
        let mut reply = Reply::ran(&cell.result, room).section(
            "value",
            cell.value.unwrap_or_default().as_bytes(),
            room,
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
        cell.pictures.iter().fold(reply, |reply, png| reply.picture(png))
    }

    pub(super) fn file(result: &ExecutionResult, room: usize) -> Reply {
        let bytes = result.stdout();
        let more = if result.stdout_truncated() { "more than " } else { "" };
        let reply = Reply::at(result.tier(), &format!("read {more}{} bytes", bytes.len()));
        match media_type(bytes) {
            Some(_) if !result.stdout_truncated() => reply.picture(bytes),
            _ if bytes.contains(&0) => reply.note("It is not text. Look at it with run_code."),
            _ => reply.section("content", bytes, room),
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
    pub(super) fn section(mut self, name: &str, bytes: &[u8], room: usize) -> Reply {
        if bytes.is_empty() {
            return self;
        }
        // Escapes make text longer, so it is cut after them, and what cannot matter is dropped before.
        let shown = |bytes| terminal::escape(&String::from_utf8_lossy(bytes));
        let text = match Some(bytes).filter(|bytes| bytes.len() <= room).map(shown) {
            Some(text) if text.len() <= room => text,
            _ => {
                let half = (room / 2).min(bytes.len());
                let (head, tail) = (shown(&bytes[..half]), shown(&bytes[bytes.len() - half..]));
                let head = &head[..head.floor_char_boundary(room / 2)];
                let tail = &tail[tail.ceil_char_boundary(tail.len().saturating_sub(room / 2))..];
                format!("{head}\n[... the middle of {} bytes is cut ...]\n{tail}", bytes.len())
            }
        };
        self.body += &format!("\n--- {name} ---\n{}", text.strip_suffix('\n').unwrap_or(&text));
        self.with(name, text)
    }

    pub(super) fn finish(self) -> CallToolResult {
        let notes: Vec<_> = self.head.lines().map(str::to_owned).collect();
        let Reply { head, body, pictures, fields, is_error } = self.with("notes", notes);
        let content =
            [vec![ContentBlock::text(terminal::escape(&head) + &body)], pictures].concat();
        let mut result = if is_error {
            CallToolResult::error(content)
        } else {
            CallToolResult::success(content)
        };
        result.structured_content = Some(fields.into());
        result
    }

    fn picture(mut self, bytes: &[u8]) -> Reply {
        match media_type(bytes)
            .filter(|_| bytes.len() <= LARGEST_PICTURE && self.pictures.len() < MOST_PICTURES)
        {
            Some(kind) => self.pictures.push(ContentBlock::image(STANDARD.encode(bytes), kind)),
            None if self.head.contains("A picture") => {}
            None => {
                return self.note("A picture is left out: a reply has at most 8, of 3.75 MB each.");
            }
        }
        self
    }
}

fn media_type(bytes: &[u8]) -> Option<&'static str> {
    let is_ended = bytes.last_chunk::<8>().is_some_and(|end| end.starts_with(b"IEND"));
    match bytes {
        _ if bytes.starts_with(b"\x89PNG\r\n\x1a\n") && is_ended => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}
