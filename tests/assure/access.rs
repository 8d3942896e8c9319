//! What a class says of ports, terminals, daemons, files and disk, and what is logged of them.

use std::sync::Arc;
use std::time::Duration;

use plimsoll::assure::{Policy, Verifier};
use plimsoll::egress::Egress;
use plimsoll::{
    Command, ContainerSandbox, Error, ErrorKind, PortMapping, Sandbox, Spec, TerminalSize, Tier,
};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};

use crate::firm::{Firm, sh};

pub(crate) fn add(suite: Suite) -> Suite {
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    checks!(suite, "access", container;
        a_port_needs_the_leave_of_its_class_and_is_logged,
        a_class_can_forbid_a_terminal_daemons_and_file_access,
        a_terminal_daemons_and_file_access_are_logged,
        scratch_on_disk_is_the_classs_choice,
        a_bad_port_or_address_is_refused_with_its_line,
        the_gateway_cannot_be_published,
        a_job_gets_no_input_port_or_network_once_its_class_has_changed,
    )
}

fn assert_names(error: Error, key: &str) {
    let is_refusal = error.kind() == ErrorKind::NotAllowed && !error.may_have_run();
    assert!(is_refusal && error.to_string().contains(&format!("`{key}`")), "{error}");
}

fn any_host_port(port: u16) -> PortMapping {
    PortMapping::new(port).host_port(0)
}

async fn a_port_needs_the_leave_of_its_class_and_is_logged(subject: Subject) -> Outcome {
    let silent = Firm::new(&subject.backend, "");
    assert_names(silent.refusal(sh("true").publish(any_host_port(3000))).await, "publish");

    let firm = Firm::new(&subject.backend, "publish = [3000, '8000-8099']");
    let session =
        firm.sandbox.session(Spec::new().class("work").publish(any_host_port(3000))).await.unwrap();
    let published = session.publish(any_host_port(8099)).await.unwrap();
    assert_eq!(session.connect(8000).await.unwrap_err().kind(), ErrorKind::ConnectionRefused);
    assert_names(session.connect(8100).await.unwrap_err(), "publish");
    assert_names(session.publish(any_host_port(3001)).await.unwrap_err(), "publish");
    let open_to_all = any_host_port(3000).host_address([0, 0, 0, 0]);
    assert_names(session.publish(open_to_all).await.unwrap_err(), "publish_addresses");

    let events = firm.events("port");
    assert_eq!(
        events.iter().map(|event| event["port"].as_u64().unwrap()).collect::<Vec<_>>(),
        [3000, 8099, 8000]
    );
    assert!(
        events[1]["address"] == published.address.to_string() && events[2]["address"].is_null()
    );
    assert_eq!(
        Verifier::new(Tier::Container).check_file(firm.policy.audit_log()).unwrap().refusals,
        3
    );

    firm.edit("3000, ", "");
    assert_eq!(session.connect(3000).await.unwrap_err().kind(), ErrorKind::Closed);
    Ok(())
}

async fn a_class_can_forbid_a_terminal_daemons_and_file_access(subject: Subject) -> Outcome {
    let firm =
        Firm::new(&subject.backend, "terminal = false\ndaemons = false\nfile_access = false");
    assert_names(firm.refusal(sh("true").tty(TerminalSize::default())).await, "terminal");
    let session = firm.sandbox.session(Spec::new().class("work")).await.unwrap();
    assert_names(session.run(Command::new("true").keep_daemons()).await.unwrap_err(), "daemons");
    assert_names(session.read_file("/etc/passwd").await.unwrap_err(), "file_access");
    session.write_file("by-name", "as ever").await.unwrap();
    Ok(())
}

async fn a_terminal_daemons_and_file_access_are_logged(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "");
    let session = firm.sandbox.session(Spec::new().class("work")).await.unwrap();
    session.run(Command::new("true").tty(TerminalSize::default()).keep_daemons()).await.unwrap();
    let call = session.shell("echo secret-code").await.unwrap();
    session.write_file("/tmp/secret-name", "x").await.unwrap();
    session.read_file("/tmp/secret-name").await.unwrap();
    session.remove("/tmp/secret-name").await.unwrap();

    let runs = firm.events("run");
    assert!(runs[0]["terminal"] == true && runs[0]["daemons"] == true);
    assert!(runs[1]["id"] == call.id() && runs[1].get("terminal").is_none());
    let actions: Vec<_> =
        firm.events("file_access").iter().map(|event| event["action"].clone()).collect();
    assert_eq!(actions, ["write", "read", "remove"]);
    let files = &firm.events("files")[0];
    assert_eq!(files["files_in"], files["files_out"]);
    assert!(!firm.log().contains("secret"));
    Ok(())
}

async fn scratch_on_disk_is_the_classs_choice(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "scratch_on_disk = false");
    assert_names(firm.refusal(sh("true").scratch_on_disk()).await, "scratch_on_disk");
    firm.edit("false", "true");
    let result = firm.sandbox.run(sh("true").class("work")).await.unwrap();
    assert!(result.evidence()["scratch"].starts_with("on disk"));
    let report = firm.accept().await;
    assert!(report.passed, "{report:?}");
    Ok(())
}

async fn a_bad_port_or_address_is_refused_with_its_line(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "");
    let bad = [
        "publish = [0]",
        "publish = [65536]",
        "publish = ['9-8']",
        "publish = [true]",
        "publish_addresses = ['host']",
    ];
    for line in bad {
        let path = firm.path("bad.toml");
        std::fs::write(&path, format!("version = 1\n[class.work]\nfloor = 'container'\n{line}"))
            .unwrap();
        let error = Policy::load(path).unwrap_err().to_string();
        assert!(error.contains("line 4") && error.contains("give a"), "{error}");
    }
    Ok(())
}

async fn the_gateway_cannot_be_published(subject: Subject) -> Outcome {
    let session = subject
        .session(Spec::new().network(Egress::new().allow_host("canary.invalid").unwrap()))
        .await;
    let proxy = session.shell("printf %s ${http_proxy##*:}").await.unwrap();
    let port = proxy.stdout_text().trim_end_matches('/').parse().unwrap();
    for error in [
        session.connect(port).await.unwrap_err(),
        session.publish(any_host_port(port)).await.unwrap_err(),
    ] {
        assert!(error.to_string().contains("gateway"), "{error}");
    }
    Ok(())
}

async fn a_job_gets_no_input_port_or_network_once_its_class_has_changed(
    subject: Subject,
) -> Outcome {
    subject.needs_programs(&["curl"]).await?;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let terms = format!(
        "allow_hosts = ['{address}']\nenv = {{ MODE = 'first' }}\n\
         [class.work.service.api]\nurl = 'http://{address}'\nallow = ['GET /*']\nmax_calls = 7"
    );
    for (from, to) in [("'first'", "'second'"), ("max_calls = 7", "max_calls = 1")] {
        let firm = Firm::new(&subject.backend, &terms);
        let session = firm.sandbox.session(Spec::new().class("work")).await.unwrap();
        let script = format!(
            "trap 'curl -sm 20 --noproxy \"\" {address}; exit' USR1; read line; echo got; sleep 60 & wait"
        );
        let job = session
            .background(Command::new("sh").args(["-c", &script]).keep_stdin_open())
            .await
            .unwrap();
        job.write("line\n").await.unwrap();
        job.wait_for_output("got", Duration::from_secs(30)).await.unwrap();

        firm.edit(from, to);
        assert_eq!(job.write("line\n").await.unwrap_err().kind(), ErrorKind::Closed);
        assert_eq!(
            job.wait_for_port(80, Duration::from_secs(5)).await.unwrap_err().kind(),
            ErrorKind::Closed
        );
        job.signal(nix::libc::SIGUSR1);
        job.wait().await.unwrap();
        let [request] = &firm.events("network")[..] else { panic!("{}", firm.log()) };
        assert!(
            request["allowed"] == false
                && request["reason"].as_str().unwrap().contains("policy changed")
        );
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
    Ok(())
}
