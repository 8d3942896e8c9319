//! A class must allow each of these abilities, and the log has every use.

use std::fs;
use std::sync::Arc;

use plimsoll::assure::{Acceptance, Policy, Verifier};
use plimsoll::{Control, ErrorKind, Plimsoll, Sandbox, Spec, TerminalSize};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};
use serde_json::Value;

use crate::base::{Base, output, request, sh};

pub(crate) fn add(suite: Suite, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, format!("{}::policy", backend.name()), backend;
        a_class_must_allow_it_and_the_log_has_it,
        the_acceptance_test_passes_as_root,
    )
}

fn write_policy(subject: &Subject, base: &Base, open: &str) -> Policy {
    let common = format!(
        "floor = \"{}\"\nimage = \"base\"\ntimeout = \"2m\"\nmemory = \"128MiB\"\nscratch_on_disk = {}",
        subject.tier(),
        base.is_on_disk
    );
    let path = base.folder.path().join("policy.toml");
    let classes = format!(
        "[class.closed]\n{common}\n[class.other]\n{common}\nsnapshots = true\n[class.open]\n{common}\n{open}"
    );
    fs::write(&path, format!("version = 1\n{classes}")).unwrap();
    Policy::load(path).unwrap().store(base.store.clone())
}

async fn a_class_must_allow_it_and_the_log_has_it(subject: Subject) -> Outcome {
    let base = Base::new(&subject).await?;
    let policy =
        write_policy(&subject, &base, "writable_root = true\nsnapshots = true\nforks = true");
    let sandbox =
        Plimsoll::builder(subject.tier()).backend(subject.backend.clone()).policy(&policy).build();
    let class = |name| Spec::new().class(name);

    let open = sandbox.session(class("open").writable_root().user("root")).await.unwrap();
    output(&open, "touch /new").await;
    let snapshot = open.snapshot(&base.store).await.unwrap();
    let digest = open.save_image(&base.store, "saved").await.unwrap();
    output(&open.fork().await.unwrap(), "ls /new").await;
    output(&sandbox.session(class("open").snapshot(snapshot.clone())).await.unwrap(), "ls /new")
        .await;

    let closed = sandbox.session(class("closed")).await.unwrap();
    for (refusal, key) in [
        (sandbox.session(class("closed").writable_root()).await.unwrap_err(), "`writable_root`"),
        (sandbox.session(class("closed").user("root")).await.unwrap_err(), "`users`"),
        (sandbox.run(request(class("closed"), "true").user("root")).await.unwrap_err(), "`users`"),
        (
            sandbox.session(class("other").snapshot(snapshot.clone())).await.unwrap_err(),
            "its own snapshots",
        ),
        (closed.snapshot(&base.store).await.unwrap_err(), "`snapshots`"),
        (closed.fork().await.unwrap_err(), "`forks`"),
    ] {
        assert!(
            refusal.kind() == ErrorKind::NotAllowed && refusal.to_string().contains(key),
            "{refusal}"
        );
    }

    Verifier::new(subject.tier()).check_file(policy.audit_log()).unwrap();
    let log = fs::read_to_string(policy.audit_log()).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let of = |event: &str| Vec::from_iter(lines.iter().filter(|line| line["event"] == event));
    let (runs, forks) = (of("run"), of("fork"));
    assert_eq!(
        (&runs[0]["user"], &forks[0]["parent"], &forks[0]["sandbox"]),
        (&"root".into(), &runs[0]["sandbox"], &runs[1]["sandbox"])
    );
    let stored = Vec::from_iter(
        of("stored").iter().filter_map(|line| line["action"].as_str().zip(line["digest"].as_str())),
    );
    assert_eq!(
        stored,
        [("snapshot", snapshot.id()), ("save_image", &digest), ("restore", snapshot.id())]
    );

    // A copy is held to the policy as it is now.
    if subject.needs(Control::MEMORY_FORKS).is_ok() {
        let _job = open.background(sh("sleep 600")).await.unwrap();
        open.fork().await.unwrap();
        open.run(sh("true").tty(TerminalSize::default())).await.unwrap();
        write_policy(&subject, &base, "writable_root = true\nforks = true\nterminal = false");
        let refusal = open.fork().await.unwrap_err();
        assert!(refusal.to_string().contains("`terminal`"), "{refusal}");
    }
    write_policy(&subject, &base, "writable_root = true");
    assert_eq!(open.fork().await.unwrap_err().kind(), ErrorKind::NotAllowed);
    Ok(())
}

async fn the_acceptance_test_passes_as_root(subject: Subject) -> Outcome {
    let base = Base::new(&subject).await?;
    let policy = write_policy(&subject, &base, "writable_root = true");
    let reports = Acceptance::new(&policy, vec![subject.backend.clone()])
        .class("open")
        .run()
        .await
        .unwrap()
        .reports;
    assert!(reports.len() == 1 && reports[0].passed, "{reports:#?}");
    let log = fs::read_to_string(policy.audit_log()).unwrap();
    assert!(log.contains(r#""user":"root""#) && log.contains(r#""writable_root":"enforced""#));
    Ok(())
}
