//! What a release has stored opens whole in every later one.
//!
//! The samples in `v1` never change. A new version of a format gets a folder of its own. The guest record,
//! and the gate's copy of a report, are opened by tests in their own crates.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use plimsoll::assure::{Exam, Policy, Report, Verifier, review_page};
use plimsoll::image::Store;
use plimsoll::{
    Control, Enforcement, Error, ErrorKind, ExecutionResult, Request, Termination, Tier,
};
use serde_json::{Value, from_value, to_value};
use sha2::{Digest, Sha256};

const IMAGE: &str = "sha256:49bf26c6f0525465db9b393bbb28c83dfe4ae5be89910ba7d10cfa7fdc5a6643";

fn v1(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/v1").join(name)
}

fn json(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(v1(name)).expect(name)).expect(name)
}

/// Whether all that `stored` says is in `written`, which may have gained fields.
fn keeps(written: &Value, stored: &Value) -> bool {
    match stored {
        Value::Object(fields) => {
            fields.iter().all(|(name, own)| written.get(name).is_some_and(|now| keeps(now, own)))
        }
        Value::Array(items) => items.iter().enumerate().all(|(at, own)| keeps(&written[at], own)),
        _ => written == stored,
    }
}

#[test]
fn a_result() {
    let result: ExecutionResult = from_value(json("result.json")).unwrap();
    assert!(keeps(&to_value(&result).unwrap(), &json("result.json")));
    assert_eq!(
        (result.tier(), result.termination()),
        (Tier::Kernel, Termination::Exited { code: 3 })
    );
    assert_eq!((result.stdout(), result.files()[0].size), (&b"42\xff"[..], 2));
    assert!(!result.requests()[0].allowed && result.usage().wall() > Duration::ZERO);
}

#[test]
fn an_error() {
    let error: Error = from_value(json("error.json")["error"].clone()).unwrap();
    assert!(keeps(&to_value(&error).unwrap(), &json("error.json")["error"]));
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::InvalidRequest, false));
}

#[test]
fn a_policy() {
    let policy = Policy::load(v1("policy.toml")).unwrap();
    let floors = policy.classes().into_iter().map(|class| class.floor().tier());
    assert!(floors.eq([Tier::Container, Tier::Kernel, Tier::Vm]));
    let class = policy.class("client-files").unwrap();
    assert_eq!(class.floor().controls().get(&Control::new("geofence")), Enforcement::Monitored);
    assert!(class.requires_acceptance() && policy.audit_log() == v1("evidence/audit.jsonl"));
}

#[test]
fn a_signed_log_with_every_event() {
    let verifier = Verifier::new(Tier::Kernel).key(v1("audit.key.pub")).unwrap();
    let verifier =
        verifier.head("5b46d1d77eaebed08f5d25f58681abe97f0f9e6e7aae3548ca9af210310c7754");
    let log = verifier.check_file(v1("evidence/audit.jsonl")).unwrap();
    assert_eq!(
        [log.records, log.runs, log.unfinished, log.refusals, log.repairs],
        [34, 12, 0, 2, 1]
    );
}

#[tokio::test]
async fn that_log_is_reported_and_continued() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let policy = "version = 1\nstate_dir = '.'\n[class.client-files]\nfloor = 'kernel'";
    std::fs::write(path("policy.toml"), policy).unwrap();
    let policy = Policy::load(path("policy.toml")).unwrap();
    std::fs::copy(v1("evidence/audit.jsonl"), policy.audit_log()).unwrap();
    let page = review_page(&policy, []).await.unwrap();
    assert!(
        page.contains("<b>12 runs") && page.contains("runs of 1 acceptance test that"),
        "{page}"
    );

    // The sample's private key is not kept, so its first line is made unsigned.
    let log = std::fs::read_to_string(policy.audit_log()).unwrap();
    let body = log.lines().next().unwrap().rsplit_once(r#","key":"#).unwrap().0;
    let hash = String::from_iter(Sha256::digest(body).iter().map(|byte| format!("{byte:02x}")));
    std::fs::write(policy.audit_log(), format!("{body},\"hash\":\"sha256:{hash}\"}}\n")).unwrap();
    let runner = policy.govern(plimsoll_core::Runner::new(Tier::Process));
    runner.run(Request::new("true").class("client-files").label("user", "ada")).await.unwrap_err();
    assert_eq!(Verifier::new(Tier::Process).check_file(policy.audit_log()).unwrap().records, 2);
}

#[test]
fn an_acceptance_report() {
    let stored = json("evidence/acceptance/latest/fa2182a48ef3358ecb0a81186754e3f8.json");
    let report: Report = from_value(stored.clone()).unwrap();
    assert!(
        keeps(&to_value(&report).unwrap(), &stored) && report.passed && report.steps.len() == 7
    );
}

#[test]
fn an_exam() {
    assert_eq!(Exam::load(v1("exam.toml")).unwrap().floor(), Tier::Process);
}

#[test]
fn an_image_store() {
    let store = Store::open(v1("store")).unwrap();
    assert!(store.list().unwrap().iter().map(|listed| &listed.name).eq(["tools:1", "vm-guest"]));
    let image = store.get("tools:1").unwrap();
    assert_eq!(
        (image.digest(), &*std::fs::read(image.root().join("etc/motd")).unwrap()),
        (IMAGE, &b"hello\n"[..])
    );

    // Policies and reports hold a folder's digest, so the same folder must keep it.
    let other = tempfile::tempdir().unwrap();
    assert_eq!(
        Store::open(other.path()).unwrap().import(image.root(), "again").unwrap().digest(),
        IMAGE
    );
}

/// `tests/roots` starts a sandbox from the snapshot.
#[test]
fn a_saved_image_and_a_snapshot() {
    // The first use of a saved image writes its root into the store.
    let copy = tempfile::tempdir().unwrap();
    let copied = Command::new("cp").arg("-R").arg(v1("saved/.")).arg(copy.path()).status();
    assert!(copied.unwrap().success());
    let store = Store::open(copy.path()).unwrap();
    let (base, child) = (store.get("base").unwrap(), store.get("child").unwrap());
    let read = |name| std::fs::read_to_string(child.root().join(name)).ok();
    assert_eq!(
        ["etc/motd", "srv/kept", "srv/old"].map(read),
        [Some("changed\n".into()), Some("kept\n".into()), None]
    );
    assert_eq!(store.list().unwrap()[1].parent.as_deref(), Some(base.digest()));
    let snapshot = store.snapshot(&store.snapshots().unwrap()[0].id).unwrap();
    assert_eq!(snapshot.image().unwrap().digest(), base.digest());
}
