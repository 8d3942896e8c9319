//! With `require_acceptance`, a class gets a backend only while its acceptance holds.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use plimsoll::{Command, ErrorKind, GvisorSandbox, ProcessSandbox, Sandbox, Spec};
use plimsoll_conformance::{Outcome, Subject, Suite, checks, open_folder};

use crate::firm::{Firm, sh};

const GATED: &str = "require_acceptance = true\nmax_acceptance_age = '30d'";

pub(crate) fn add(suite: Suite) -> Suite {
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    let gvisor: Arc<dyn Sandbox> = Arc::new(GvisorSandbox::new());
    let suite = checks!(suite, "gvisor::gate", gvisor; a_changed_runsc_closes_it_until_the_test_passes_again);
    checks!(suite, "gate", process;
        a_changed_policy_closes_it_until_the_test_passes_again,
        an_old_or_damaged_report_closes_it,
    )
}

async fn assert_closed(firm: &Firm, why: &str) {
    let error = firm.refusal(sh("true")).await;
    assert!(error.kind() == ErrorKind::NotAccepted && error.to_string().contains(why), "{error}");
    assert!(firm.events("refusal").last().unwrap()["reason"].as_str().unwrap().contains(why));
}

async fn assert_opens(firm: &Firm) {
    assert!(firm.accept().await.passed);
    assert_eq!(firm.output(sh("echo ran")).await, "ran\n");
}

async fn a_changed_runsc_closes_it_until_the_test_passes_again(subject: Subject) -> Outcome {
    let (folder, original) = (open_folder(), &subject.declared.files()["runsc"]);
    let runsc = folder.path().join("runsc");
    // By another process, so that no spawn of this one holds the copy open for writing.
    assert!(std::process::Command::new("cp").arg(original).arg(&runsc).status().unwrap().success());
    for companions in subject.declared.files().get("gvisor-bin").into_iter() {
        std::os::unix::fs::symlink(companions, folder.path().join("gvisor-bin")).unwrap();
    }
    let backend: Arc<dyn Sandbox> = Arc::new(GvisorSandbox::new().runsc(&runsc));
    let firm = Firm::new(&backend, GATED);
    assert_closed(&firm, "never been tested").await;
    assert_opens(&firm).await;

    fs::set_permissions(&runsc, fs::Permissions::from_mode(0o755)).unwrap();
    assert_eq!(firm.output(sh("echo touched")).await, "touched\n");
    // A program cannot be written to while it runs.
    firm.sandbox.drain().await;
    let mut append = std::process::Command::new("sh");
    assert!(append.args(["-c", "echo >> $0"]).arg(&runsc).status().unwrap().success());
    assert_closed(&firm, "the runsc file changed").await;
    assert_opens(&firm).await;
    Ok(())
}

async fn a_changed_policy_closes_it_until_the_test_passes_again(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, GATED);
    assert_opens(&firm).await;
    let session = firm.sandbox.session(Spec::new().class("work")).await.unwrap();
    firm.edit("\n", "\r\n");
    assert!(session.run(Command::new("true")).await.unwrap().success());

    firm.edit("30d", "31d");
    assert_closed(&firm, "the policy changed").await;
    assert_eq!(session.run(Command::new("true")).await.unwrap_err().kind(), ErrorKind::NotAccepted);
    assert_opens(&firm).await;

    fs::File::options()
        .append(true)
        .open(firm.path("policy.toml"))
        .unwrap()
        .write_all(b"oops")
        .unwrap();
    assert!(firm.refusal(sh("true")).await.to_string().contains("has 1 error"));
    Ok(())
}

async fn an_old_or_damaged_report_closes_it(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, GATED);
    let time = firm.accept().await.time;
    let latest =
        fs::read_dir(firm.path("evidence/acceptance/latest")).unwrap().next().unwrap().unwrap();
    let good = fs::read_to_string(latest.path()).unwrap();
    for (from, to, why) in [
        (&*time, "2020-01-01T00:00:00Z", "older than the 30d"),
        (&*time, "2999-01-01T00:00:00Z", "check the clock"),
        ("\"host_kernel\": \"", "\"host_kernel\": \"older ", "the host's kernel changed"),
        ("\"version\": 1", "\"version\": 2", "later Plimsoll"),
        ("\"steps\"", "", "cannot be read"),
    ] {
        fs::write(latest.path(), good.replace(from, to)).unwrap();
        assert_closed(&firm, why).await;
    }
    Ok(())
}
