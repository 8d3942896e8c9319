//! Checks a stream for secrets, and holds back the bytes at which one could have begun.
//!
//! What is held must not depend on how a secret starts. Otherwise code that can make a service echo text
//! would learn the secret byte by byte, from which of its guesses are delayed. So the scanner holds
//! everything since the last delimiter, up to a window that is longer than any form of a secret.

use std::collections::VecDeque;

use crate::rules::secret::{self, MAX_ESCAPE, SecretScanner};

/// They end a value in JSON or in text, and no escape has one in it.
const DELIMITERS: &[u8] = b"\"',<>[]{} \t";
/// The window is a multiple of this, so that it tells little of a secret's length.
const WINDOW_STEP: usize = 128;

pub(crate) struct StreamScanner {
    secrets: Vec<SecretScanner>,
    /// In folded bytes.
    window: usize,
    /// Empty if a secret has one of them.
    delimiters: &'static [u8],
    is_event_stream: bool,
    last_byte: u8,
    /// Whether nothing but line ends has come since the last delimiter.
    is_at_boundary: bool,
    held: Vec<u8>,
    /// How many of the held bytes have been scanned. The others may be an unfinished escape.
    scanned: usize,
    /// The window's worth of what was scanned last, folded: as it came, and with its escapes undone.
    raw: Vec<u8>,
    decoded: Vec<u8>,
    /// Where in `held` each byte of `decoded` begins, for those since the last delimiter.
    starts: VecDeque<usize>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct SecretFound;

impl StreamScanner {
    /// In a stream of server-sent events, the blank line that ends an event is a delimiter too.
    pub(crate) fn new(secrets: Vec<SecretScanner>, is_event_stream: bool) -> StreamScanner {
        let forms = || secrets.iter().flat_map(SecretScanner::forms);
        // Base64 has a few bits of the secret in the character before a form.
        let longest = forms().map(|form| form.len() + 1).max().unwrap_or(0);
        let has_delimiter = forms().flatten().any(|byte| DELIMITERS.contains(byte));
        StreamScanner {
            window: longest.next_multiple_of(WINDOW_STEP),
            delimiters: if has_delimiter { b"" } else { DELIMITERS },
            secrets,
            is_event_stream,
            last_byte: 0,
            is_at_boundary: true,
            held: Vec::new(),
            scanned: 0,
            raw: Vec::new(),
            decoded: Vec::new(),
            starts: VecDeque::new(),
        }
    }

    /// Takes the next piece, and gives the bytes that are now known to be no part of a secret.
    pub(crate) fn push(&mut self, piece: &[u8]) -> Result<Vec<u8>, SecretFound> {
        if self.secrets.is_empty() {
            return Ok(piece.to_vec());
        }
        let boundary = self.last_boundary(piece).map_or(0, |end| self.held.len() + end);
        self.held.extend_from_slice(piece);
        self.scan_to(boundary.max(self.held.len().saturating_sub(MAX_ESCAPE)))?;

        self.starts.retain(|start| *start >= boundary);
        let safe = self.starts.front().copied().unwrap_or(self.scanned);
        if safe == 0 {
            return Ok(Vec::new());
        }
        self.starts.iter_mut().for_each(|start| *start -= safe);
        self.scanned -= safe;
        let rest = self.held.split_off(safe);
        Ok(std::mem::replace(&mut self.held, rest))
    }

    /// Gives what is still held. Call it only if the stream has ended properly.
    pub(crate) fn finish(&mut self) -> Result<Vec<u8>, SecretFound> {
        self.scan_to(self.held.len())?;
        self.scanned = 0;
        self.starts.clear();
        Ok(std::mem::take(&mut self.held))
    }

    pub(crate) fn held(&self) -> usize {
        self.held.len()
    }

    /// Where the last delimiter in `piece` ends, with any line ends after it.
    fn last_boundary(&mut self, piece: &[u8]) -> Option<usize> {
        let mut boundary = None;
        for (index, &byte) in piece.iter().enumerate() {
            let ends_blank_line = matches!(&[self.last_byte, byte], b"\n\n" | b"\n\r" | b"\r\r");
            self.is_at_boundary = match byte {
                b'\r' | b'\n' => self.is_at_boundary || self.is_event_stream && ends_blank_line,
                _ => self.delimiters.contains(&byte),
            };
            if self.is_at_boundary {
                boundary = Some(index + 1);
            }
            self.last_byte = byte;
        }
        boundary
    }

    /// Scans each byte or escape that starts before `end`.
    fn scan_to(&mut self, end: usize) -> Result<(), SecretFound> {
        let from = self.scanned;
        while self.scanned < end {
            let (byte, length) = secret::decode_first(&self.held[self.scanned..]);
            if let Some(byte) = secret::fold_byte(byte) {
                self.decoded.push(byte);
                if self.starts.len() == self.window {
                    self.starts.pop_front();
                }
                self.starts.push_back(self.scanned);
            }
            self.scanned += length;
        }
        self.raw.extend(secret::fold(&self.held[from..self.scanned]));
        for text in [&mut self.raw, &mut self.decoded] {
            if self.secrets.iter().any(|secret| secret.is_in_folded(text)) {
                return Err(SecretFound);
            }
            text.drain(..text.len().saturating_sub(self.window));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::{STANDARD, URL_SAFE};

    use super::*;

    const TOKEN: &str = "sk/Live+9&9?x-4f9d2c81b7e6";

    fn scanner(secret: &str, is_event_stream: bool) -> StreamScanner {
        StreamScanner::new(vec![SecretScanner::of(secret.as_bytes())], is_event_stream)
    }

    /// What got through, and whether the stream came to its end.
    fn pass<'a>(
        mut scanner: StreamScanner,
        pieces: impl IntoIterator<Item = &'a [u8]>,
    ) -> (Vec<u8>, bool) {
        let mut through = Vec::new();
        for piece in pieces {
            match scanner.push(piece) {
                Ok(safe) => through.extend(safe),
                Err(SecretFound) => return (through, false),
            }
        }
        let ended = scanner.finish().map(|rest| through.extend(rest)).is_ok();
        (through, ended)
    }

    fn encodings(secret: &str) -> Vec<Vec<u8>> {
        let each = |encode: &dyn Fn(u8) -> String| secret.bytes().map(encode).collect::<String>();
        let percent = each(&|byte| format!("%{byte:02X}"));
        let mut texts = vec![
            secret.into(),
            secret.to_uppercase(),
            each(&|byte| format!("{byte:02x}")),
            each(&|byte| format!("\\u{byte:04x}")),
            each(&|byte| format!("&#{byte};")),
            each(&|byte| format!("&#x{byte:x};")),
            each(&|byte| format!("{}\0", byte as char)),
            each(&|byte| format!("{}\r\n", byte as char)),
            format!("{}{}{}", &secret[..5], "\0%0a\\u000d".repeat(40), &secret[5..]),
            percent.bytes().map(|byte| format!("&#{byte:07};")).collect(),
            percent,
        ];
        for before in ["", "a", "ab"] {
            texts.extend(
                [STANDARD, URL_SAFE].map(|engine| engine.encode([before, secret].concat())),
            );
        }
        texts.into_iter().map(String::into_bytes).collect()
    }

    #[test]
    fn no_part_of_a_secret_gets_through_wherever_the_stream_is_split() {
        let long = "0123456789abcdef".repeat(4) + "z";
        for secret in [TOKEN, "pass\"word, {with} <all>", "its last word-is-long", &long] {
            for encoded in encodings(secret) {
                for (before, after) in [("data: {\"a\":\"", "\"}\n\n"), (&*"x".repeat(300), "")] {
                    let text = [before.as_bytes(), &encoded, after.as_bytes()].concat();
                    let halves =
                        (before.len()..text.len()).map(|at| vec![&text[..at], &text[at..]]);
                    let even = (1..8).map(|size| text.chunks(size).collect());
                    for pieces in halves.chain(even) {
                        let (through, ended) = pass(scanner(secret, true), pieces);
                        assert!(
                            !ended && before.as_bytes().starts_with(&through),
                            "{} let through {}",
                            text.escape_ascii(),
                            through.escape_ascii()
                        );
                    }
                }
            }
        }
    }

    #[test]
    fn other_text_arrives_unchanged_wherever_it_is_split() {
        let near_misses = encodings(&TOKEN[..20]).join(&b"! "[..]);
        let text = [&near_misses[..], br" \u12 &#; &#x; %4 %"].concat();
        for size in 1..70 {
            assert_eq!(pass(scanner(TOKEN, false), text.chunks(size)), (text.clone(), true));
        }
    }

    #[test]
    fn an_event_is_passed_on_as_soon_as_it_ends() {
        for secret in [TOKEN, "pass\"word, {with} <all>"] {
            let mut scanner = scanner(secret, true);
            for end in ["\n\n", "\r\n\r\n", "\r\r"] {
                for data in ["sk/Live", "pass", "50%", "\\u00", "&#"] {
                    let event = format!("data: {data}{end}");
                    let pieces = event.as_bytes().chunks(1);
                    let through: Vec<_> = pieces.flat_map(|p| scanner.push(p).unwrap()).collect();
                    assert_eq!(through, event.as_bytes());
                }
            }
        }
    }

    #[test]
    fn what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one() {
        for length in 1..TOKEN.len() {
            for before in ["said: ", &"x".repeat(300)] {
                let held = |guess: &str| {
                    let mut scanner = scanner(TOKEN, true);
                    scanner.push([before, guess].concat().as_bytes()).unwrap();
                    scanner.held()
                };
                assert_eq!(held(&TOKEN[..length]), held(&"q".repeat(length)));
                assert!(held(&TOKEN[..length]) <= WINDOW_STEP + MAX_ESCAPE);
            }
        }
    }
}
