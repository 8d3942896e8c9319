//! The audit log, and the check downstream.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use plimsoll::assure::{Verifier, make_signing_key};
use plimsoll::{Command, ErrorKind, ProcessSandbox, Request, Sandbox, Spec, Tier};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};
use sha2::{Digest, Sha256};

use crate::firm::{Firm, sh};

pub(crate) fn add(suite: Suite) -> Suite {
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    checks!(suite, "log", process;
        a_record_has_digests_and_no_code_output_or_secret,
        dropped_and_unstarted_commands_are_on_record,
        a_file_that_is_read_after_the_last_command_is_on_record,
        dropping_a_command_does_not_wait_for_the_log,
        an_edited_removed_or_reordered_line_is_found,
        only_a_signature_finds_a_log_that_was_rewritten_whole,
        a_line_that_a_crash_cut_short_is_repaired,
        appending_reads_only_the_end_of_the_log,
        nothing_runs_if_a_required_log_cannot_be_written,
    )
}

fn hex(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn why_not(verifier: &Verifier, log: &str) -> String {
    verifier.check(log.as_bytes()).unwrap_err().to_string()
}

async fn a_record_has_digests_and_no_code_output_or_secret(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "");
    let script = "cat - in; echo $TOKEN >&2; printf made-up > out";
    let request =
        sh(script).env("TOKEN", "hunter2").stdin("typed-").file("in", "copied").collect("out");
    let result = firm.sandbox.run(request.class("work").max_output(2)).await.unwrap();
    firm.refusal(Request::new("print('hunter2')")).await;

    let run = &firm.events("run")[0];
    assert_eq!((&run["id"], &run["class"]), (&result.id().into(), &"work".into()));
    assert!(["floor", "declared_tier", "tier"].iter().all(|field| run[field] == "process"));
    assert_eq!(run["termination"]["code"], 0);
    for (field, content) in [
        (&run["policy"], fs::read_to_string(firm.path("policy.toml")).unwrap()),
        (&run["command"], format!("sh\0-c\0{script}\0")),
        (&run["digests"]["stdin"], "typed-".into()),
        (&run["digests"]["stdout"], "typed-copied".into()),
        (&run["digests"]["stderr"], "hunter2\n".into()),
        (&run["digests"]["files_in"], format!("{}  in\0", hex("copied"))),
        (&run["digests"]["files_out"], format!("{}  out\0", hex("made-up"))),
    ] {
        assert_eq!(*field, format!("sha256:{}", hex(&content)), "{content}");
    }
    assert!(
        ["hunter2", "typed-", "copied", "made-up", "TOKEN"]
            .iter()
            .all(|word| !firm.log().contains(word))
    );
    Ok(())
}

async fn dropped_and_unstarted_commands_are_on_record(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "");
    let session = firm.sandbox.session(Spec::new().class("work")).await.unwrap();
    let child = session.spawn(Command::new("sleep").arg("9")).await.unwrap();
    let check = || Verifier::new(Tier::Process).check_file(firm.policy.audit_log()).unwrap();
    assert_eq!((check().runs, check().unfinished), (1, 1));
    drop(child);
    session.run(Command::new("no-such-program")).await.unwrap_err();
    assert_eq!((check().runs, check().unfinished, check().refusals), (2, 0, 1));
    let ends = firm.events("run");
    assert!(ends[0]["termination"]["kind"] == "cancelled" && ends[1]["termination"].is_null());
    Ok(())
}

async fn an_edited_removed_or_reordered_line_is_found(subject: Subject) -> Outcome {
    let [firm, other] = [(); 2].map(|()| Firm::new(&subject.backend, ""));
    for firm in [&firm, &firm, &other, &other] {
        firm.output(sh("true")).await;
    }
    let (log, others, verifier) = (firm.log(), other.log(), Verifier::new(Tier::Process));
    let lines: Vec<_> = log.split_inclusive('\n').chain(others.split_inclusive('\n')).collect();
    let pick = |order: &[usize]| order.iter().map(|index| lines[*index]).collect::<String>();
    let whole = verifier.check(log.as_bytes()).unwrap();
    assert_eq!(
        verifier.check(format!("\u{feff}{}\r\n", log.replace('\n', "\r\n")).as_bytes()).unwrap(),
        whole
    );
    for (changed, why) in [
        (log.replacen("\"tier\":\"process\"", "\"tier\":\"vm\"", 1), "line 1 was edited"),
        (pick(&[1, 2, 3]), "line 1 is record 2"),
        (pick(&[0, 1, 3]), "line 3 is record 4"),
        (pick(&[0, 2, 1, 3]), "line 2 is record 3"),
        (pick(&[0, 1, 1, 2]), "line 3 is record 2"),
        (pick(&[0, 5, 2, 3]), "line 2 does not follow"),
        (String::new(), "no record"),
    ] {
        assert!(why_not(&verifier, &changed).contains(why), "{why}");
    }
    assert!(why_not(&Verifier::new(Tier::Container), &log).contains("below the container floor"));
    assert!(why_not(&verifier.clone().class("play"), &log).contains("no record of the class"));

    // A cut tail shows only against a head that was kept elsewhere.
    let pinned = verifier.clone().head(&whole.head.unwrap());
    assert!(
        verifier.check(pick(&[0, 1]).as_bytes()).is_ok() && pinned.check(log.as_bytes()).is_ok()
    );
    assert!(why_not(&pinned, &pick(&[0, 1])).contains("cut or rewritten"));
    Ok(())
}

async fn only_a_signature_finds_a_log_that_was_rewritten_whole(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "[audit]\nsigning_key = 'key'");
    assert_eq!(firm.refusal(sh("true")).await.kind(), ErrorKind::AuditFailed);
    let [ours, theirs] = ["key", "other"].map(|name| make_signing_key(firm.path(name)).unwrap());
    firm.refusal(sh("true").floor(Tier::Vm)).await;
    let [ours, theirs] = [ours, theirs].map(|key| Verifier::new(Tier::Process).key(key).unwrap());
    let log = firm.log();
    assert!(ours.check(log.as_bytes()).unwrap().signer.is_some());
    assert!(why_not(&theirs, &log).contains("not signed with the key"));

    let (body, ending) = log.split_once(",\"hash\":").unwrap();
    let (body, signature) =
        (body.replace("\"vm\"", "\"kernel\""), ending.split_once(',').unwrap().1);
    let forged = format!("{body},\"hash\":\"sha256:{}\",{signature}", hex(&body));
    assert!(why_not(&ours, &forged).contains("not signed"));
    let body = body.split_once(",\"key\":").unwrap().0;
    let stripped = format!("{body},\"hash\":\"sha256:{}\"}}\n", hex(body));
    assert!(Verifier::new(Tier::Process).check(stripped.as_bytes()).is_ok());
    assert!(why_not(&ours, &stripped).contains("not signed"));

    fs::write(firm.policy.audit_log(), stripped).unwrap();
    assert!(firm.refusal(sh("true")).await.to_string().contains("another `signing_key`"));
    Ok(())
}

async fn a_line_that_a_crash_cut_short_is_repaired(subject: Subject) -> Outcome {
    let (firm, verifier) = (Firm::new(&subject.backend, ""), Verifier::new(Tier::Process));
    firm.output(sh("true")).await;
    let log = firm.log();
    for (kept, records, repairs) in [(log.len() - 1, 4, 0), (log.len() - 30, 4, 1), (9, 3, 1)] {
        fs::write(firm.policy.audit_log(), &log[..kept]).unwrap();
        assert!(repairs == 0 || verifier.check(firm.log().as_bytes()).is_err());
        firm.output(sh("true")).await;
        assert_eq!(verifier.check(firm.log().as_bytes()).unwrap().records, records);
        assert_eq!(firm.events("repair").len(), repairs);
    }
    fs::write(firm.policy.audit_log(), log.trim_end().replace("\"code\":0", "\"code\":9")).unwrap();
    assert!(firm.refusal(sh("true")).await.to_string().contains("last line was edited"));
    Ok(())
}

async fn appending_reads_only_the_end_of_the_log(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "");
    firm.output(sh("true")).await;
    // Most of a tebibyte that takes no room, and that nothing could read in a test's lifetime.
    let (log, far) = (format!("\n{}", firm.log()), 1 << 39);
    let file = File::options().read(true).write(true).open(firm.policy.audit_log()).unwrap();
    file.write_all_at(log.as_bytes(), far).unwrap();
    firm.output(sh("true")).await;
    let mut next = [0; 21];
    file.read_exact_at(&mut next, far + log.len() as u64).unwrap();
    assert_eq!(&next, br#"{"version":1,"seq":3,"#);
    Ok(())
}

async fn nothing_runs_if_a_required_log_cannot_be_written(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "rw = ['out']\n[audit]\nrequired = true");
    fs::create_dir(firm.path("out")).unwrap();
    let (log, ran) = (firm.policy.audit_log(), firm.path("out/ran"));
    let request = || Request::new("touch").arg(&ran);
    let assert_refused = async || {
        assert_eq!(firm.refusal(request()).await.kind(), ErrorKind::AuditFailed);
        assert!(!ran.exists());
    };
    fs::write(firm.path("evidence"), "").unwrap();
    assert_refused().await;
    fs::remove_file(firm.path("evidence"))
        .and_then(|()| fs::create_dir(firm.path("evidence")))
        .unwrap();
    std::os::unix::fs::symlink("/dev/null", &log).unwrap();
    assert_refused().await;
    fs::remove_file(&log).and_then(|()| File::create(&log)?.write_all(b"no record\n")).unwrap();
    assert_refused().await;

    firm.edit("true", "false");
    let result = firm.sandbox.run(request().class("work")).await.unwrap();
    assert!(ran.exists() && result.unlogged().unwrap().contains("cannot write the audit log"));
    Ok(())
}

async fn a_file_that_is_read_after_the_last_command_is_on_record(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "");
    let session = firm.sandbox.session(Spec::new().class("work")).await.unwrap();
    let last = session.run(Command::new("sh").args(["-c", "printf data > out"])).await.unwrap();
    session.read_file("out").await.unwrap();
    session.close().await.unwrap();
    let line = &firm.events("files")[0];
    let listing = format!("sha256:{}", hex(format!("{}  out\0", hex("data"))));
    assert_eq!((&line["id"], &line["files_out"]), (&last.id().into(), &listing.into()));
    assert_eq!(Verifier::new(Tier::Process).check(firm.log().as_bytes()).unwrap().runs, 1);
    Ok(())
}

async fn dropping_a_command_does_not_wait_for_the_log(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "");
    let child = firm.sandbox.spawn(sh("sleep 600").class("work")).await.unwrap();
    // While another writer holds the log, a drop that waited would give up, and lose the line.
    let other = File::open(firm.policy.audit_log()).unwrap();
    other.lock().unwrap();
    drop(child);
    drop(other);
    firm.sandbox.drain().await;
    assert_eq!(firm.events("run")[0]["termination"]["kind"], "cancelled");
    Ok(())
}
