//! Finds the id of a JSON-RPC message that is too long or too broken to parse.
//!
//! A client matches an error to its call by the id, and some clients write the id last. So the whole
//! line is scanned, in constant memory.

use rmcp::model::RequestId;

const MAX_MEMBER_BYTES: usize = 1024;

#[derive(Default)]
pub(super) struct Envelope {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    /// The start of the current `"name": value` of the outermost object, without white space.
    member: Vec<u8>,
    id_text: Option<Vec<u8>>,
    has_method: bool,
    is_response: bool,
    is_closed: bool,
}

impl Envelope {
    pub(super) fn of(text: &[u8]) -> Envelope {
        let mut envelope = Envelope::default();
        envelope.push(text);
        envelope
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' if self.in_string => self.is_escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b' ' | b'\t' | b'\r' => continue,
                b',' | b'}' if self.depth == 1 => {
                    self.end_member();
                    self.is_closed = byte == b'}';
                    continue;
                }
                b'{' | b'[' => {
                    self.depth += 1;
                    if self.depth == 1 {
                        self.member.clear();
                        continue;
                    }
                }
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if self.member.len() < MAX_MEMBER_BYTES {
                self.member.push(byte);
            }
        }
    }

    pub(super) fn has_id(&self) -> bool {
        self.id_text.is_some()
    }

    pub(super) fn id(&self) -> Option<RequestId> {
        serde_json::from_slice(self.id_text.as_ref()?).ok()
    }

    /// JSON-RPC forbids answering a notification. Answering a response could start an endless exchange.
    pub(super) fn expects_answer(&self) -> bool {
        if self.has_method { self.has_id() || !self.is_closed } else { !self.is_response }
    }

    fn end_member(&mut self) {
        if let Some(text) = self.member.strip_prefix(br#""id":"#) {
            self.id_text = Some(text.to_vec());
        }
        self.has_method |= self.member.starts_with(br#""method":"#);
        self.is_response |=
            self.member.starts_with(br#""result":"#) || self.member.starts_with(br#""error":"#);
        self.member.clear();
    }
}
