//! How one line is sealed.
//!
//! `hash` is the digest of the line's bytes up to `,"hash":`, which include the hash before it and the
//! signer's key. `signature` is of [`CONTEXT`] and that hash.

use std::collections::BTreeMap;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use plimsoll_core::{Controls, Tier};
use serde::{Deserialize, Serialize};

use super::event::Entry;
use super::keys;
use crate::{digest, storage};

pub(super) const MAX_LINE_BYTES: usize = 256 << 10;
const VERSION: u32 = 1;
const CONTEXT: &str = "plimsoll audit 1 ";

#[derive(Serialize)]
struct Unsealed<'a> {
    version: u32,
    seq: u64,
    time: String,
    #[serde(flatten)]
    entry: &'a Entry<'a>,
    prev: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
}

/// What a reader needs of a line whose hash is right. Writers read the last line too, and may be older
/// than its writer, so no event may give one of these names another type.
#[derive(Debug, Deserialize)]
pub(crate) struct Line {
    pub(crate) seq: u64,
    pub(crate) event: String,
    pub(crate) id: Option<String>,
    pub(crate) class: Option<String>,
    pub(crate) floor: Option<Tier>,
    pub(crate) floor_controls: Option<Controls>,
    pub(crate) tier: Option<Tier>,
    pub(crate) controls: Option<Controls>,
    pub(crate) runtime_version: Option<String>,
    #[serde(default)]
    pub(crate) time: String,
    #[serde(default)]
    pub(crate) test: bool,
    #[serde(default)]
    pub(crate) labels: BTreeMap<String, String>,
    #[serde(default)]
    pub(crate) dangers: Vec<String>,
    #[serde(default)]
    pub(crate) limits_reached: Vec<String>,
    pub(crate) kind: Option<String>,
    pub(crate) allowed: Option<bool>,
    pub(crate) target: Option<String>,
    pub(crate) port: Option<u16>,
    pub(crate) address: Option<String>,
    pub(super) prev: Option<String>,
    pub(super) key: Option<String>,
    pub(super) hash: String,
    signature: Option<String>,
}

/// The line that follows `last`, with its newline.
pub(super) fn seal(
    entry: &Entry<'_>,
    last: Option<&Line>,
    key: Option<&SigningKey>,
) -> serde_json::Result<String> {
    let mut text = serde_json::to_string(&Unsealed {
        version: VERSION,
        seq: last.map_or(1, |last| last.seq.saturating_add(1)),
        time: storage::timestamp(SystemTime::now()),
        entry,
        prev: last.map(|last| &*last.hash),
        key: key.map(|key| keys::name(&key.verifying_key())),
    })?;
    text.pop();
    // JSON lets DEL and the C1 controls through, and logs get printed on terminals.
    if text.contains(char::is_control) {
        let escape =
            |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.into() };
        text = text.chars().map(escape).collect();
    }
    let hash = digest::of(&text);
    let signature = key.map(|key| key.sign(format!("{CONTEXT}{hash}").as_bytes()));
    let signature = signature.map(|signature| STANDARD.encode(signature.to_bytes()));
    Ok(text + &ending(&hash, signature.as_deref()) + "\n")
}

fn ending(hash: &str, signature: Option<&str>) -> String {
    match signature {
        Some(signature) => format!(r#","hash":"{hash}","signature":"{signature}"}}"#),
        None => format!(r#","hash":"{hash}"}}"#),
    }
}

impl Line {
    /// The error is worded to follow "line 7".
    pub(crate) fn open(bytes: &[u8]) -> Result<Line, String> {
        let (text, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(bytes);
        let bytes = text.as_bytes().trim_ascii();
        let version =
            bytes.strip_prefix(br#"{"version":"#).and_then(|r| r.split(|b| *b == b',').next());
        match version.and_then(|digits| str::from_utf8(digits).ok()?.parse::<u32>().ok()) {
            Some(VERSION) => {}
            Some(other) => return Err(format!("has format version {other}: upgrade Plimsoll")),
            None => return Err("is not a record as Plimsoll writes it".into()),
        }
        let line: Line = serde_json::from_slice(bytes).map_err(|cause| {
            format!("is damaged: {}", plimsoll_core::internal::clip(&cause.to_string(), 200))
        })?;
        let body = bytes.strip_suffix(ending(&line.hash, line.signature.as_deref()).as_bytes());
        // A malformed byte decodes as U+FFFD, and must not pass for one that was written.
        if is_malformed
            || body.map(digest::of).as_ref() != Some(&line.hash)
            || line.key.is_some() != line.signature.is_some()
        {
            return Err("was edited: it does not match its hash".into());
        }
        Ok(line)
    }

    pub(super) fn is_signed_by(&self, key: &VerifyingKey) -> bool {
        let bytes = self.signature.as_ref().and_then(|text| STANDARD.decode(text).ok());
        let signature = bytes.and_then(|bytes| Signature::from_slice(&bytes).ok());
        let message = format!("{CONTEXT}{}", self.hash);
        signature.is_some_and(|signature| key.verify_strict(message.as_bytes(), &signature).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_malformed_byte_does_not_pass_for_a_replacement_character() {
        let body = "{\"version\":1,\"seq\":1,\"event\":\"\u{fffd}\"";
        let line = format!("{body}{}", ending(&digest::of(body), None));
        assert!(Line::open(format!("\u{feff}{line}").as_bytes()).is_ok());
        let (before, after) = line.split_once('\u{fffd}').unwrap();
        let changed = [before.as_bytes(), b"\xff", after.as_bytes()].concat();
        assert!(Line::open(&changed).unwrap_err().contains("was edited"));
    }
}
