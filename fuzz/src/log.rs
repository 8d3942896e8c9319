//! The audit log's two readers: the verifier, and the writer that reads the last line.

use std::fs;

use plimsoll_assure::{Policy, Verifier};
use plimsoll_core::{Request, Runner, Tier};
use serde_json::Value;
use sha2::{Digest, Sha256};

const SIGNED: &str = include_str!("../../tests/formats/v1/evidence/audit.jsonl");
const RESULT: &str = include_str!("../../tests/formats/v1/result.json");

pub(crate) fn feed(bytes: &[u8]) -> bool {
    // A hash stops nearly every change, so the same bytes are also tried with their hashes made right.
    let sealed = reseal(bytes);
    let passed = [bytes, &sealed].map(|bytes| Verifier::new(Tier::Container).check(bytes).ok());
    if let Some(verified) = passed[0].as_ref().filter(|verified| verified.signer.is_some()) {
        let lines = encoding_rs::UTF_8.decode(bytes).0.replace('\u{feff}', "");
        let lines = lines.lines().map(str::trim).filter(|line| !line.is_empty());
        assert!(
            lines.eq(SIGNED.lines().take(verified.records as usize)),
            "a signed log was changed"
        );
    }
    for line in sealed.split(|byte| *byte == b'\n').filter(|_| passed[1].is_some()) {
        let line: Value = serde_json::from_slice(line).unwrap_or_default();
        let is_weak =
            line["tier"].as_str().is_none_or(|tier| tier.trim().eq_ignore_ascii_case("process"));
        assert!(!(is_weak && (line["event"] == "run" || line["event"] == "start")), "{line}");
    }

    // As after a crash, with a last line that is cut anywhere.
    let cut = sealed.len().saturating_sub(bytes.last().map_or(0, |byte| usize::from(byte ^ b'\n')));
    let appended = append_to(&sealed[..cut]);
    if passed[1].as_ref().is_some_and(|verified| verified.head.is_some()) {
        Verifier::new(Tier::Container).check(&appended[..]).unwrap();
    }
    append_to(bytes);
    passed.iter().any(Option::is_some)
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let first = SIGNED
        .lines()
        .take(2)
        .map(|line| format!("{}\n", line.split(r#","prev":"#).next().unwrap()));
    vec![
        String::from_iter(SIGNED.split_inclusive('\n').take(5)).into(),
        RESULT.into(),
        String::from_iter(first).into(),
    ]
}

/// A run that meets only its own floor, a signed line that was changed along with its hash, and a line to be torn.
pub(crate) fn traps() -> Vec<Vec<u8>> {
    let first = SIGNED.lines().next().unwrap();
    let unsealed = first.split(r#","prev":"#).next().unwrap();
    let weak = unsealed.replace(r#""kernel""#, r#""process""#).replace("container", "process");
    let (body, ending) = first.split_once(r#","hash":"#).unwrap();
    let (body, signature) = (body.replace("drafts", "forged"), ending.split_once(',').unwrap().1);
    let forged = format!(r#"{body},"hash":{},{signature}"#, quoted_hash(body.as_bytes()));
    [weak + "\n", forged + "\n", unsealed.into()].map(Into::into).into()
}

fn quoted_hash(body: &[u8]) -> String {
    let hex: String = Sha256::digest(body).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("\"sha256:{hex}\"")
}

/// Ends each line with the hash before it and its own.
fn reseal(bytes: &[u8]) -> Vec<u8> {
    let (mut log, mut prev) = (Vec::new(), "null".to_owned());
    for line in bytes.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        let body = [line, br#","prev":"#, prev.as_bytes()].concat();
        prev = quoted_hash(&body);
        log.extend([&body[..], br#","hash":"#, prev.as_bytes(), b"}\n"].concat());
    }
    log
}

/// A runner with no backend refuses, and logs that.
fn append_to(log: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let [policy, path] = ["policy.toml", "audit.jsonl"].map(|name| folder.path().join(name));
    fs::write(&policy, "version = 1\nstate_dir = '.'\n[class.a]\nfloor = 'vm'").unwrap();
    fs::write(&path, log).unwrap();
    let runner = Policy::load(policy).unwrap().govern(Runner::new(Tier::Vm));
    crate::finish(runner.run(Request::new("any").class("a"))).unwrap_err();
    fs::read(path).unwrap()
}
