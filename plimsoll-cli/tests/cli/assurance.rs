//! `policy`, `accept`, `verify` and `report`.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::Arc;

use plimsoll::{ProcessSandbox, Sandbox};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};
use serde_json::Value;

use crate::shell::{Shell, finish};

const MARKUP: &str = "<script>alert(1)</script>";

pub(crate) fn add(suite: Suite) -> Suite {
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    checks!(suite, "assurance", process;
        a_firm_goes_from_no_policy_to_a_report,
        accept_needs_no_policy_and_no_variable,
        many_processes_share_one_log_and_a_killed_one_is_on_record,
    )
}

/// Returns both streams.
fn expect(shell: &Shell, status: i32, arguments: &str) -> String {
    let ran = finish(&mut shell.bare(arguments));
    assert_eq!(ran.status, status, "{arguments}: {}{}", ran.stdout, ran.stderr);
    ran.stdout + &ran.stderr
}

async fn a_firm_goes_from_no_policy_to_a_report(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let path = |name| shell.here.path().join(name);
    assert!(expect(&shell, 1, "policy check").contains("policy init"));
    expect(&shell, 0, "policy init");
    expect(&shell, 125, "policy init");
    expect(&shell, 0, "policy keygen");
    let text =
        fs::read_to_string(path("policy.toml")).unwrap().replace("# signing_key", "signing_key");
    let text = text.replace("\"kernel\"", "'Process'\nbackends = 'process'");
    fs::write(path("policy.toml"), text.replace("client-files", &format!("'{MARKUP}'"))).unwrap();
    assert!(expect(&shell, 0, "policy check").contains("floor process, requires acceptance"));

    let class = format!("--policy policy.toml --class {MARKUP}");
    assert!(expect(&shell, 125, &format!("run {class} --json -- true")).contains("not_accepted"));
    assert!(expect(&shell, 0, &format!("accept {class}")).contains("Accepted: 1 of 1"));
    fs::write(
        path("result.json"),
        expect(&shell, 0, &format!("run {class} --label user=a=b --json -- true")),
    )
    .unwrap();
    expect(&shell, 0, "verify --floor process result.json");
    expect(&shell, 1, "verify --floor container result.json");
    expect(&shell, 0, "verify --floor process --key audit.key.pub evidence/audit.jsonl");
    expect(&shell, 1, "verify --floor kernel evidence/audit.jsonl");
    expect(&shell, 1, "verify policy.toml");

    let page = || {
        expect(&shell, 0, "report --policy policy.toml --out page.html");
        fs::read_to_string(path("page.html")).unwrap()
    };
    expect(&shell, 125, "report --policy policy.toml --out page.html --since 2026");
    expect(
        &shell,
        0,
        "report --policy policy.toml --out page.html --since 2001-01-01 --until 2001-01-31",
    );
    let past = fs::read_to_string(path("page.html")).unwrap();
    assert!(past.contains("From 2001-01-01 00:00 to 2001-02-01 00:00 UTC, the log has <b>0 runs"));
    let closed = page();
    assert!(closed.contains("user=a=b"));
    assert!(closed.contains("Verified at process") && closed.contains("and it runs all the same"));
    assert!(
        closed.contains("&lt;script&gt;")
            && !closed.contains("<script")
            && !closed.contains("http:")
    );
    let anyone = format!("may write to {}", shell.here.path().canonicalize().unwrap().display());
    fs::set_permissions(shell.here.path(), Permissions::from_mode(0o777)).unwrap();
    assert!(!closed.contains(&anyone) && page().contains(&anyone));

    // A version, then the owner, the user 4242 who may write, the group, the mask and the others.
    let entries = [(1_u16, 6_u16, !0), (2, 6, 4242), (4, 4, !0), (16, 6, !0), (32, 4, !0_u32)];
    let acl = entries.map(|(tag, may, id)| {
        [&tag.to_le_bytes()[..], &may.to_le_bytes(), &id.to_le_bytes()].concat()
    });
    match xattr::set(
        path("policy.toml"),
        "system.posix_acl_access",
        &[vec![2, 0, 0, 0], acl.concat()].concat(),
    ) {
        Ok(()) => assert!(page().contains("uid 4242")),
        Err(cause) => assert_eq!(cause.kind(), std::io::ErrorKind::Unsupported),
    }
    Ok(())
}

async fn accept_needs_no_policy_and_no_variable(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let mut command = shell.bare("accept --backend Process --json");
    let ran = finish(command.env_clear().env("HOME", shell.here.path()));
    let outcome: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert!(ran.status == 0 && outcome["passed"] == true, "{outcome}");
    assert_eq!(outcome["reports"][0]["steps"].as_array().unwrap().len(), 7);

    let mut command = shell.bare("accept --backend gvisor");
    let ran =
        finish(command.env("XDG_STATE_HOME", shell.here.path()).env("PLIMSOLL_RUNSC", "/none"));
    assert!(ran.status == 1 && ran.stdout.contains("PLIMSOLL_RUNSC"), "{}", ran.stdout);
    Ok(())
}

async fn many_processes_share_one_log_and_a_killed_one_is_on_record(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    fs::write(shell.here.path().join("p"), "version = 1\nclass.a.floor = 'process'").unwrap();
    let start = |script| {
        shell.command("--policy p --class a", script).stdout(Stdio::piped()).spawn().unwrap()
    };
    let (mut killed, others) = (start("echo up; sleep 20"), [(); 24].map(|()| start("true")));
    BufReader::new(killed.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert!(others.into_iter().all(|mut other| other.wait().unwrap().success()));
    assert_eq!(shell.run("--policy p --class a", "true").status, 0);

    let verified: Value =
        serde_json::from_str(&expect(&shell, 0, "verify --json evidence/audit.jsonl")).unwrap();
    assert!(
        verified["records"] == 51 && verified["runs"] == 26 && verified["unfinished"] == 1,
        "{verified}"
    );
    Ok(())
}
