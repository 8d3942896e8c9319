//! Tells a driver's reply from the code's own output, with which it shares the standard streams.
//!
//! A driver reads `MARK LENGTH PURPOSE`, a newline, and that many bytes of code. It answers in records: a
//! NUL, the mark, a letter, base64 and a newline. Each is one write that a pipe keeps in one piece, so
//! other writers cannot tear it. The code can forge records, as it can any of its output.
//!
//! | Letter | Content |
//! |---|---|
//! | `v`, `t` | More of the value, or of the traceback |
//! | `p`, `q` | A new picture, and more of it |
//! | `d`, `m` | A new display with its media type, and more of its text |
//! | `e` | The end of this stream. On standard output: the status, CPU microseconds, peak bytes and elapsed microseconds |
//! | `s` | The end of standard output, with the status in plain digits, since a shell has no base64 |

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::outcome::{Evaluation, ExecutionResult, Exit, RichOutput, Termination};

const MAX_RECORD_BYTES: usize = 4096;
const MAX_BYTES: usize = 32 << 20;
const MAX_PICTURES: usize = 256;
const MAX_DISPLAYS: usize = 256;
const MEDIA_TYPES: [&str; 5] =
    ["text/csv", "text/html", "image/svg+xml", "text/markdown", "text/latex"];

#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) traceback: Option<Vec<u8>>,
    pub(crate) pictures: Vec<Vec<u8>>,
    displays: Vec<(&'static str, Vec<u8>)>,
    /// Both streams have ended, so the driver is waiting for the next cell.
    pub(crate) is_whole: bool,
}

pub(crate) struct ReplyParser {
    opening: Vec<u8>,
    /// For each stream: what may turn out to be the start of a record.
    held: [Vec<u8>; 2],
    ended: [bool; 2],
    size: usize,
    pub(crate) reply: Reply,
    pub(crate) exit: Exit,
}

impl Reply {
    pub(crate) fn into_evaluation(self, result: ExecutionResult, fresh: bool) -> Evaluation {
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Evaluation {
            result,
            value: self.value.map(text),
            traceback: self.traceback.map(text),
            pictures: self.pictures,
            displays: self
                .displays
                .into_iter()
                .map(|(media_type, bytes)| RichOutput {
                    media_type: media_type.into(),
                    text: text(bytes),
                })
                .collect(),
            fresh,
            state_kept: self.is_whole,
        }
    }
}

impl ReplyParser {
    pub(crate) fn new(mark: &str) -> ReplyParser {
        let (opening, exit) = ([b"\0", mark.as_bytes()].concat(), Termination::Unknown.into());
        ReplyParser {
            opening,
            held: Default::default(),
            ended: [false; 2],
            size: 0,
            reply: Reply::default(),
            exit,
        }
    }

    /// Returns what is the code's own output. A malformed or excess record counts as that.
    pub(crate) fn parse(&mut self, stream: usize, bytes: Vec<u8>) -> Vec<u8> {
        if self.held[stream].is_empty() && !bytes.contains(&0) {
            return bytes;
        }
        let all = [std::mem::take(&mut self.held[stream]), bytes].concat();
        let (mut output, mut rest) = (Vec::new(), &all[..]);
        while let Some(at) = rest.iter().position(|byte| *byte == 0) {
            output.extend_from_slice(&rest[..at]);
            rest = &rest[at..];
            let window = &rest[..rest.len().min(MAX_RECORD_BYTES)];
            let is_marked = window.iter().zip(&self.opening).all(|(seen, due)| seen == due);
            let end = is_marked.then(|| window.iter().position(|byte| *byte == b'\n')).flatten();
            let taken = match end {
                None if is_marked && rest.len() < MAX_RECORD_BYTES => {
                    self.held[stream] = rest.to_vec();
                    return output;
                }
                end => {
                    end.filter(|end| self.take(stream, &window[self.opening.len()..*end]).is_some())
                }
            };
            output.extend(taken.is_none().then_some(0));
            rest = &rest[taken.unwrap_or(0) + 1..];
        }
        output.extend_from_slice(rest);
        output
    }

    /// What was held back in vain.
    pub(crate) fn release(&mut self, stream: usize) -> Vec<u8> {
        std::mem::take(&mut self.held[stream])
    }

    fn end(&mut self, stream: usize) {
        self.ended[stream] = true;
        self.reply.is_whole = self.ended == [true; 2];
    }

    fn take(&mut self, stream: usize, record: &[u8]) -> Option<()> {
        let (letter, text) = record.split_first()?;
        if (*letter, stream) == (b's', 0) {
            let code: u8 = str::from_utf8(text).ok()?.parse().ok()?;
            self.exit = Termination::Exited { code: code.into() }.into();
            self.end(stream);
            return Some(());
        }
        let (data, reply) = (STANDARD.decode(text).ok()?, &mut self.reply);
        self.size = self.size.saturating_add(record.len());
        match letter {
            b'e' => {
                if stream == 0 {
                    self.exit = exit(str::from_utf8(&data).ok()?)?;
                }
                self.end(stream);
            }
            _ if self.size > MAX_BYTES => return None,
            b'v' => reply.value.get_or_insert_default().extend(data),
            b't' => reply.traceback.get_or_insert_default().extend(data),
            b'p' if reply.pictures.len() < MAX_PICTURES => reply.pictures.push(Vec::new()),
            b'q' => reply.pictures.last_mut()?.extend(data),
            b'd' if reply.displays.len() < MAX_DISPLAYS => reply.displays.push((
                MEDIA_TYPES.into_iter().find(|known| known.as_bytes() == data)?,
                Vec::new(),
            )),
            b'm' => reply.displays.last_mut()?.1.extend(data),
            _ => return None,
        }
        Some(())
    }
}

fn exit(figures: &str) -> Option<Exit> {
    let mut figures = figures.split(' ').map(|figure| figure.parse::<u64>().ok());
    let mut exit = Exit::from(Termination::Exited { code: (figures.next()?? & 255) as i32 });
    exit.cpu = figures.next()?.map(Duration::from_micros);
    exit.peak_memory = figures.next()?.filter(|bytes| *bytes > 0);
    exit.elapsed = figures.next().flatten().map(Duration::from_micros);
    Some(exit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_sifted_out_wherever_the_stream_is_split() {
        let stream = b"a\0\0mar\0markvNA==\nb\0markv!\n\0markvMg==\n\0markeMyAxIDI=\n\0ma";
        for size in 1..=stream.len() {
            let mut parser = ReplyParser::new("mark");
            let mut output: Vec<_> =
                stream.chunks(size).flat_map(|c| parser.parse(0, c.into())).collect();
            output.extend(parser.release(0));
            assert_eq!(output, b"a\0\0marb\0markv!\n\0ma");
            assert_eq!(parser.reply.value.as_deref(), Some(&b"42"[..]));
            assert_eq!(
                (parser.exit.termination, parser.reply.is_whole),
                (Termination::Exited { code: 3 }, false)
            );
        }
    }
}
