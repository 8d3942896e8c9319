//! Programs find what they would with namespaces.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use plimsoll::{Command, Request, Sandbox, Spec};
use plimsoll_conformance::{Outcome, Subject, Suite, checks, open_folder};

use crate::script;

pub(crate) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        every_call_on_a_path_works_in_the_temporary_folders,
        a_static_program_finds_them_and_keeps_its_registers,
        a_signal_interrupts_only_a_call_that_can_block,
        its_own_proc_entries_and_the_machines_facts_can_be_read,
        sockets_have_the_addresses_that_were_asked_for,
        a_sessions_commands_share_a_loopback_and_sandboxes_do_not,
        files_can_be_watched,
        terminals_are_counted_until_both_ends_are_closed,
        its_own_landlock_rules_are_never_ignored,
        a_walk_one_name_at_a_time_finds_a_grant_in_tmp_and_the_home_folder,
        all_work_goes_on_beside_a_protected_path,
        removed_programs_free_their_space_and_a_replaced_file_stays_readable,
    )
}

fn sh(script: &str) -> Command {
    Command::new("sh").args(["-ec", script]).timeout(Duration::from_secs(300))
}

async fn every_call_on_a_path_works_in_the_temporary_folders(subject: Subject) -> Outcome {
    let of_the_host = tempfile::tempdir_in("/tmp").unwrap();
    // The second sandbox finds nothing of the first's.
    for _ in 0..2 {
        subject.output(script!("temporary").arg(of_the_host.path())).await;
    }
    assert_eq!(of_the_host.path().read_dir().unwrap().count(), 0);
    Ok(())
}

async fn a_static_program_finds_them_and_keeps_its_registers(subject: Subject) -> Outcome {
    subject.needs_programs(&["gcc"]).await?;
    let command = sh("gcc -O2 -static raw.c -o /tmp/raw; cd /; env -i tmp/raw; ls /tmp/made");
    let request =
        Request::from_parts(Spec::new(), command).file("raw.c", include_str!("scripts/raw.c"));
    assert_eq!(subject.output(request).await, format!("{}\nshort\n", "l".repeat(250)));
    Ok(())
}

async fn a_signal_interrupts_only_a_call_that_can_block(subject: Subject) -> Outcome {
    subject.output(script!("signals")).await;
    Ok(())
}

async fn its_own_proc_entries_and_the_machines_facts_can_be_read(subject: Subject) -> Outcome {
    subject.output(script!("proc")).await;
    Ok(())
}

async fn sockets_have_the_addresses_that_were_asked_for(subject: Subject) -> Outcome {
    subject.output(script!("sockets")).await;
    Ok(())
}

async fn a_sessions_commands_share_a_loopback_and_sandboxes_do_not(subject: Subject) -> Outcome {
    let serve = "import socket, sys
servers = [socket.create_server(('', 8123)), socket.create_server('/tmp/s', family=socket.AF_UNIX)]
print('up')
for server in servers: server.accept()[0].sendall(sys.argv[1].encode())";
    let call = "import socket
for family, address in (socket.AF_INET, ('127.0.0.1', 8123)), (socket.AF_UNIX, '/tmp/s'):
    with socket.socket(family) as client: client.connect(address); print(client.recv(9).decode())";
    let python = |script: &str| {
        Command::new("python3").args(["-c", script]).timeout(Duration::from_secs(300))
    };
    let mut served = Vec::new();
    for name in ["one", "two"] {
        let session = subject.session(Spec::new()).await;
        let job = session.background(python(serve).arg(name)).await.unwrap();
        job.wait_for_output("up", Duration::from_secs(300)).await.unwrap();
        served.push((name, session, job));
    }
    for (name, session, _job) in served {
        let result = session.run(python(call)).await.unwrap();
        assert_eq!(result.stdout_text(), format!("{name}\n{name}\n"), "{result:?}");
        session.close().await.unwrap();
    }
    Ok(())
}

async fn files_can_be_watched(subject: Subject) -> Outcome {
    let granted = open_folder();
    subject.output(script!("watch").arg(granted.path()).writable(granted.path())).await;
    Ok(())
}

async fn all_work_goes_on_beside_a_protected_path(subject: Subject) -> Outcome {
    let project = open_folder();
    let path = |name| project.path().join(name);
    for name in ["old/file", "keys/id", "keys/public/id", ".git/hooks/one", ".env"] {
        fs::create_dir_all(path(name).parent().unwrap()).unwrap();
        fs::write(path(name), name).unwrap();
    }
    let request =
        script!("split").writable(project.path()).cwd(project.path()).hide(".env").hide("keys");
    subject.output(request.read_only(path(".git/hooks")).read_only(path("keys/public"))).await;
    assert_eq!(fs::read_to_string(path("new/deep/kept")).unwrap(), "written");
    assert_eq!(path("cache").read_link().unwrap().to_str(), Some("/tmp/cache"));
    Ok(())
}

async fn removed_programs_free_their_space_and_a_replaced_file_stays_readable(
    subject: Subject,
) -> Outcome {
    let project = open_folder();
    let path = |name| project.path().join(name);
    [".env", "lock", "next"].into_iter().for_each(|name| fs::write(path(name), name).unwrap());
    let spec = Spec::new()
        .writable(project.path())
        .cwd(project.path())
        .hide(".env")
        .read_only(path("lock"));
    let session = subject.session(spec.disk(8 << 20)).await;
    fs::rename(path("next"), path("lock")).unwrap();
    let script =
        "for n in 1 2 3 4 5; do cp /bin/true $n; truncate -s 3M $n; ./$n; rm $n; done; cat lock";
    let result = session.run(sh(script)).await.unwrap();
    assert!(result.success() && result.stdout_text() == "next", "{result:?}");
    session.close().await.unwrap();
    Ok(())
}

async fn a_walk_one_name_at_a_time_finds_a_grant_in_tmp_and_the_home_folder(
    subject: Subject,
) -> Outcome {
    let granted = tempfile::tempdir_in("/tmp").unwrap();
    let script = r#"for top in "$1" "$HOME" "$PWD" "$TMPDIR"; do mkdir -p "$top/a/b"; touch "$top/a/b/c"; done"#;
    let command = sh(script).arg("sh").arg(granted.path());
    subject.output(Request::from_parts(Spec::new().writable(granted.path()), command)).await;
    assert!(granted.path().join("a/b/c").exists());
    Ok(())
}

async fn terminals_are_counted_until_both_ends_are_closed(subject: Subject) -> Outcome {
    subject.output(script!("ptys")).await;
    Ok(())
}

async fn its_own_landlock_rules_are_never_ignored(subject: Subject) -> Outcome {
    let project = open_folder();
    fs::write(project.path().join(".env"), "").unwrap();
    subject
        .output(script!("own_landlock").writable(project.path()).cwd(project.path()).hide(".env"))
        .await;
    Ok(())
}
