//! A request can tighten its class, and never loosen it.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use plimsoll::assure::Policy;
use plimsoll::{
    Command, ContainerSandbox, Danger, ErrorKind, GvisorSandbox, Plimsoll, Sandbox, Spec,
    Termination, Tier,
};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};

use crate::firm::{Firm, sh};

pub(crate) fn add(suite: Suite) -> Suite {
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    checks!(suite, "classes", container;
        the_floor_and_the_limits_apply_and_only_tighten,
        grants_apply_and_only_tighten,
        every_mistake_comes_in_one_pass_with_its_line,
        a_policy_reads_the_same_however_it_was_saved,
        a_backend_that_the_class_leaves_out_is_not_looked_at,
    )
}

async fn the_floor_and_the_limits_apply_and_only_tighten(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "timeout = '300ms'\nmemory = '64MiB'\nmax_output = 4");
    let result = firm.sandbox.run(sh("printf abcdef; sleep 9").class("WORK")).await.unwrap();
    assert_eq!((result.termination(), result.stdout()), (Termination::TimedOut, &b"abef"[..]));
    assert_eq!((result.floor().tier(), result.class()), (Tier::Container, Some("work")));
    firm.edit("300ms", "20s");
    assert!(firm.output(sh("echo $NODE_OPTIONS")).await.ends_with("8\n"));
    assert!(firm.output(sh("echo $NODE_OPTIONS").memory(32 << 20)).await.ends_with("4\n"));

    for (request, key) in [
        (sh("true").timeout(Duration::from_secs(21)), "`timeout`"),
        (sh("true").memory(65 << 20), "`memory`"),
        (sh("true").tasks(257), "`tasks`"),
        (sh("true").disk(2 << 30), "`disk`"),
        (sh("true").max_output(5), "`max_output`"),
        (sh("true").output_ceiling(u64::MAX), "`output_ceiling`"),
        (sh("true").danger(Danger::HOST_ROOT), "`dangers`"),
    ] {
        let error = firm.refusal(request).await;
        assert!(
            error.kind() == ErrorKind::NotAllowed && error.to_string().contains(key),
            "{error}"
        );
    }
    assert_eq!(firm.refusal(sh("true").floor(Tier::Kernel)).await.kind(), ErrorKind::FloorNotMet);
    let unknown = firm.sandbox.run(sh("true").class("wrok")).await.unwrap_err();
    assert!(unknown.to_string().contains("did you mean \"work\""), "{unknown}");
    assert!(firm.sandbox.run(sh("true")).await.unwrap_err().to_string().contains("--class"));
    let session = firm.sandbox.session(Spec::new().class("work")).await.unwrap();
    firm.edit("version = 1", "version = 1 # as before");
    assert!(session.run(Command::new("true")).await.unwrap().success());
    firm.edit("max_output = 4", "backends = ['gvisor']");
    assert!(
        session.run(Command::new("true")).await.unwrap_err().to_string().contains("policy changed")
    );
    assert!(firm.refusal(sh("true")).await.to_string().contains("`backends` leave it out"));
    Ok(())
}

async fn grants_apply_and_only_tighten(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "ro = 'in'\nrw = ['out']\nhide = ['in/secret']");
    for folder in ["in/secret", "out", "other"] {
        fs::create_dir_all(firm.path(folder)).unwrap();
        fs::write(firm.path(folder).join("file"), folder).unwrap();
    }
    std::os::unix::fs::symlink(firm.path("other"), firm.path("out/link")).unwrap();
    let script =
        || sh("cat file ../in/secret/file; touch new && echo ' wrote'").cwd(firm.path("out"));
    assert_eq!(firm.output(script()).await, "out wrote\n");
    assert_eq!(firm.output(script().read_only(firm.path("out"))).await, "out");
    assert_eq!(firm.output(script().hide(firm.path("out/file"))).await, " wrote\n");
    for request in [
        script().writable(firm.path("in")),
        script().read_only(firm.path("in/secret")),
        script().read_only(firm.path("in/secret/file")),
        script().read_only(firm.path("out/../other")),
        script().read_only(firm.path("out/link")),
        script().read_only(firm.path("")),
    ] {
        assert_eq!(firm.refusal(request).await.kind(), ErrorKind::NotAllowed);
    }
    Ok(())
}

async fn every_mistake_comes_in_one_pass_with_its_line(subject: Subject) -> Outcome {
    let path = Firm::new(&subject.backend, "");
    let mistakes = [
        ("version = 2", "reads 1, not 2"),
        ("statedir = 'x'", "did you mean \"state_dir\""),
        ("[class.a]", ""),
        ("floor = 'kernal'", "did you mean \"kernel\""),
        ("require_aceptance = true", "did you mean \"require_acceptance\""),
        ("memory = '1KiB'", "out of range"),
        ("timeout = soon", "quoted"),
        ("controls = { memroy = 'enforced' }", "did you mean \"memory\""),
        ("[class.b]", "`floor` is missing"),
        ("max_acceptance_age = 30", "with its unit"),
        ("[class.c]", "could change the policy"),
        ("floor = 'vm'", ""),
        ("rw = ['.']", ""),
        ("[class.d]", "could read a `secret_file`"),
        ("floor = 'vm'", ""),
        ("ro = 'keys'", ""),
        ("[class.e]", ""),
        ("floor = 'vm'", ""),
        ("service.s = { url = 'https://a', allow = 'GET /', secret_file = 'keys/s' }", ""),
        ("[class.C]", "in other letters"),
    ];
    fs::write(path.path("bad.toml"), mistakes.map(|(line, _)| line).join("\n")).unwrap();
    let message = Policy::load(path.path("bad.toml")).unwrap_err().to_string();
    let expected: Vec<_> = (1..).zip(mistakes).filter(|(_, (_, why))| !why.is_empty()).collect();
    assert_eq!(message.lines().count(), expected.len() + 1, "{message}");
    for (said, (number, (_, why))) in message.lines().skip(1).zip(expected) {
        assert!(said.starts_with(&format!("  line {number}: ")) && said.contains(why), "{said}");
    }
    Ok(())
}

async fn a_policy_reads_the_same_however_it_was_saved(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "");
    let read = |text: String| {
        fs::write(firm.path("other.toml"), text).unwrap();
        format!("{:?}", Policy::load(firm.path("other.toml")).unwrap().classes())
    };
    let plain = Policy::STARTER;
    for saved in [
        format!("\u{feff}{plain}"),
        plain.replace('\n', "\r\n"),
        plain.replace("\"kernel\"", "\"Kernel\"").replace("30d", "30D"),
        plain.replace("floor =", "Floor =").replace("require_acceptance", "require-acceptance"),
    ] {
        assert_eq!(read(saved), read(plain.into()));
    }
    Ok(())
}

async fn a_backend_that_the_class_leaves_out_is_not_looked_at(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "backends = ['container']");
    let (runsc, asked) = (firm.path("runsc"), firm.path("asked"));
    fs::write(&runsc, format!("#!/bin/sh\n: > {asked:?}")).unwrap();
    fs::set_permissions(&runsc, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let builder = Plimsoll::builder(Tier::Process).backend(GvisorSandbox::new().runsc(runsc));
    let sandbox = builder.backend(subject.backend.clone()).policy(&firm.policy).build();
    assert!(sandbox.run(sh("true").class("work")).await.unwrap().success() && !asked.exists());
    firm.edit("'container']", "'container', 'gvisor']");
    // Another check's launch can hold the script open for writing for a moment.
    for _ in (0..100).take_while(|_| !asked.exists()) {
        assert!(sandbox.run(sh("true").class("work")).await.unwrap().success());
    }
    assert!(asked.exists());
    Ok(())
}
