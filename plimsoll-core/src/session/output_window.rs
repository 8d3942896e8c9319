//! A job's latest output, in which to look for a pattern.

use std::collections::VecDeque;

use regex_lite::{Regex, RegexBuilder};

use crate::error::{Error, Result};
use crate::os::PerProcess;
use crate::text::clip;

const MAX_BYTES: usize = 1 << 20;
/// How much of what was searched is searched again, for a match that arrives in pieces.
const LOOK_BACK_BYTES: u64 = 4096;
const MAX_PATTERN_BYTES: usize = 4096;

/// Colours, cursor movement, titles, and the carriage returns before a newline.
static FORMATTING: PerProcess<Regex> = PerProcess::new(|| {
    Regex::new(
        r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-Z\\^-~]|\r+(?m:$)",
    )
    .expect("the pattern is valid")
});

/// Both streams, as they arrived. Positions count from the start of the output.
#[derive(Default)]
pub(super) struct OutputWindow {
    bytes: VecDeque<u8>,
    start: u64,
}

/// A copy of the end of a window, to search without its lock.
pub(super) struct Excerpt {
    bytes: Vec<u8>,
    start: u64,
    /// Whether it begins where nothing was cut off for it, so that `^` may match there.
    is_first: bool,
}

pub(super) struct Found {
    pub(super) text: String,
    pub(super) end: u64,
}

pub(crate) fn compile(pattern: &str) -> Result<Regex> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(Error::invalid("the pattern is longer than 4 KiB: wait for a part of it"));
    }
    RegexBuilder::new(pattern).multi_line(true).crlf(true).build().map_err(|cause| {
        let pattern = clip(pattern, 200);
        Error::invalid(format!(
            "{pattern:?} is no regular expression: {cause}. Put \\ before a plain ( [ . * + or ?"
        ))
    })
}

impl OutputWindow {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        self.forget_before(self.end().saturating_sub(MAX_BYTES as u64));
    }

    pub(super) fn forget_before(&mut self, position: u64) {
        self.bytes.drain(..position.saturating_sub(self.start) as usize);
        self.start = self.start.max(position);
    }

    pub(super) fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// What is new since `searched`, and a little before it.
    pub(super) fn excerpt(&self, searched: u64) -> Excerpt {
        let start = searched.saturating_sub(LOOK_BACK_BYTES).max(self.start);
        let bytes = self.bytes.range((start - self.start) as usize..).copied().collect();
        Excerpt { bytes, start, is_first: start == self.start }
    }
}

impl Excerpt {
    pub(super) fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// Looks in the text without its formatting. It takes time in proportion to the pattern and the text.
    pub(super) fn find(&self, pattern: &Regex) -> Option<Found> {
        // One `?` for each byte that is no text keeps the positions.
        let mut raw = String::with_capacity(self.bytes.len());
        for chunk in self.bytes.utf8_chunks() {
            raw += chunk.valid();
            raw.extend(chunk.invalid().iter().map(|_| '?'));
        }
        // For each cut: where it is in the plain text, and its length.
        let (mut plain, mut cuts, mut done) = (String::new(), Vec::new(), 0);
        for cut in FORMATTING.find_iter(&raw) {
            plain += &raw[done..cut.start()];
            cuts.push((plain.len(), cut.len()));
            done = cut.end();
        }
        plain += &raw[done..];

        let from = if self.is_first { 0 } else { plain.chars().next()?.len_utf8() };
        let found = pattern.find_at(&plain, from)?;
        let cut: usize =
            cuts.iter().filter(|(at, _)| *at < found.end()).map(|(_, length)| length).sum();
        Some(Found {
            text: found.as_str().to_owned(),
            end: self.start + (found.end() + cut) as u64,
        })
    }
}
