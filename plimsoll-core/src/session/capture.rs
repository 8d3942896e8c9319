use std::collections::VecDeque;

use crate::outcome::CapturedOutput;

/// Keeps the head and the tail of one output stream.
pub(crate) struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    head_room: usize,
    tail_room: usize,
    seen: u64,
}

impl Capture {
    pub(crate) fn new(cap: u64) -> Capture {
        let cap = usize::try_from(cap).unwrap_or(usize::MAX);
        let (head, tail) = (Vec::new(), VecDeque::new());
        Capture { head, tail, head_room: cap - cap / 2, tail_room: cap / 2, seen: 0 }
    }

    /// Returns the length of the whole stream so far.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> u64 {
        self.seen += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(self.head_room - self.head.len()));
        self.head.extend_from_slice(head);
        let rest = &rest[rest.len().saturating_sub(self.tail_room)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(self.tail_room));
        self.tail.extend(rest);
        self.seen
    }

    pub(crate) fn take(&mut self) -> CapturedOutput {
        let mut bytes = std::mem::take(&mut self.head);
        bytes.extend_from_slice(self.tail.make_contiguous());
        CapturedOutput { truncated: self.seen > bytes.len() as u64, bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::Capture;

    #[test]
    fn keeps_the_head_and_the_tail_however_the_stream_is_split() {
        let stream = b"0123456789";
        for (cap, kept) in [(0, ""), (1, "0"), (5, "01289"), (9, "012346789"), (10, "0123456789")] {
            for piece in 1..=stream.len() {
                let mut capture = Capture::new(cap);
                for bytes in stream.chunks(piece) {
                    capture.push(bytes);
                }
                let taken = capture.take();
                assert_eq!((&taken.bytes[..], taken.truncated), (kept.as_bytes(), cap < 10));
            }
        }
    }
}
