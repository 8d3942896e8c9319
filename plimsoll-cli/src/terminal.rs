//! Printing. Nothing from a sandbox reaches a terminal as a control sequence.

use std::fmt::Write as _;
use std::io::{self, Write};

use plimsoll::{Error, ErrorKind, Result};
use serde::Serialize;

use crate::stdio::Stream;

/// Makes a byte stream safe for a terminal, wherever its pieces were split.
#[derive(Default)]
pub(crate) struct Escaper {
    unfinished: Vec<u8>,
}

impl Escaper {
    pub(crate) fn push(&mut self, bytes: &[u8], last: bool) -> String {
        let bytes = [&std::mem::take(&mut self.unfinished), bytes].concat();
        let mut text = String::new();
        let mut chunks = bytes.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            text += &escape(chunk.valid());
            let may_go_on = str::from_utf8(chunk.invalid()).is_err_and(|e| e.error_len().is_none());
            if may_go_on && chunks.peek().is_none() && !last {
                self.unfinished = chunk.invalid().to_vec();
            } else {
                text.extend(chunk.invalid().escape_ascii().map(char::from));
            }
        }
        text
    }
}

/// Shows control characters as text, except for those that only move along and down the lines.
pub(crate) fn escape(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        match character {
            '\n' | '\t' | '\r' => shown.push(character),
            _ if character.is_control() => drop(write!(shown, "\\x{:02x}", u32::from(character))),
            _ => shown.push(character),
        }
    }
    shown
}

/// A line of Plimsoll's own, on standard error.
pub(crate) fn note(text: impl AsRef<str>) {
    // There is nowhere else to say that this failed.
    let _ = write_line(Stream::stderr(), &format!("plimsoll: {}", escape(text.as_ref())));
}

pub(crate) fn print(text: &str) -> Result<()> {
    match write_line(Stream::stdout(), text) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(print_failed(cause)),
        _ => Ok(()),
    }
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string(value).map_err(print_failed)?;
    // JSON lets DEL and the C1 controls through, and some terminals obey them.
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        match character.is_control() {
            true => drop(write!(safe, "\\u{:04x}", u32::from(character))),
            false => safe.push(character),
        }
    }
    print(&safe)
}

fn write_line(stream: io::Result<Stream>, text: &str) -> io::Result<()> {
    stream?.write_all(format!("{text}\n").as_bytes())
}

fn print_failed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Closed, format!("cannot write to standard output: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::Escaper;

    #[test]
    fn control_sequences_become_text_wherever_the_stream_is_split() {
        let stream = ["€\u{1b}[2J\u{9b}\n".as_bytes(), b"\xff\xe2"].concat();
        for at in 0..=stream.len() {
            let mut escaper = Escaper::default();
            let shown = escaper.push(&stream[..at], false) + &escaper.push(&stream[at..], true);
            assert_eq!(shown, "€\\x1b[2J\\x9b\n\\xff\\xe2");
        }
    }
}
