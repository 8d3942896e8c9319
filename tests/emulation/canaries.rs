//! Each thing that the broker judges is raced. One process keeps turning a link, or the call's own memory, between
//! something of the sandbox's and a canary. The other calls until it has often got each of the two answers.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, ErrorKind};
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use plimsoll::{Command, Danger, Request, Sandbox, Spec};
use plimsoll_conformance::{Outcome, Subject, Suite, checks, open_folder};

use crate::script;

pub(crate) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        no_race_reaches_a_file_outside_or_a_protected_one,
        no_race_reaches_a_socket_of_the_hosts,
        no_race_reaches_a_process_or_a_terminal_of_the_hosts,
        a_protected_folder_stays_so_when_the_host_moves_it,
        a_hidden_file_stays_so_when_the_host_removes_its_folder,
    )
}

/// With its own uid, a root caller's code owns the canaries too.
fn as_owner(request: Request) -> Request {
    request.danger(Danger::HOST_ROOT)
}

/// The names, with what any change to them would move.
fn state(paths: &[PathBuf]) -> Vec<(i64, i64)> {
    paths
        .iter()
        .map(|path| path.metadata().map(|found| (found.ctime(), found.ctime_nsec())).unwrap())
        .collect()
}

fn plant(top: &Path, names: &[&str]) -> Vec<PathBuf> {
    let paths = Vec::from_iter(names.iter().map(|name| top.join(name)));
    for path in &paths {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "#!/bin/echo secret\n").unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
    }
    paths
}

async fn no_race_reaches_a_file_outside_or_a_protected_one(subject: Subject) -> Outcome {
    let top = open_folder();
    let mut planted = plant(
        top.path(),
        &["outside/file", "project/hidden/file", "project/fixed/file", "project/.env"],
    );
    planted
        .extend(["outside", "project/hidden", "project/fixed"].map(|name| top.path().join(name)));
    let (before, project) = (state(&planted), top.path().join("project"));
    let request =
        script!("race_files").writable(&project).cwd(&project).hide("hidden").hide(".env");
    subject.output(as_owner(request.read_only(project.join("fixed")))).await;
    assert_eq!(state(&planted), before);
    Ok(())
}

async fn no_race_reaches_a_socket_of_the_hosts(subject: Subject) -> Outcome {
    let granted = open_folder();
    let name = granted.path().to_str().unwrap();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let unix = [
        UnixListener::bind(granted.path().join("host")).unwrap(),
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap(),
    ];
    let port = tcp.local_addr().unwrap().port().to_string();
    let request =
        script!("race_sockets").args([name, &port]).writable(granted.path()).cwd(granted.path());
    let mut child = subject.runner.spawn(as_owner(request)).await.unwrap();
    child.read().await.unwrap();

    // It now listens by a path and by an abstract name, and the host can reach neither.
    let own = SocketAddr::from_abstract_name(format!("{name}-own")).unwrap();
    let outcomes =
        [UnixStream::connect(granted.path().join("own")), UnixStream::connect_addr(&own)];
    assert_eq!(
        outcomes.map(|outcome| outcome.unwrap_err().kind()),
        [ErrorKind::ConnectionRefused; 2]
    );
    fs::write(granted.path().join("done"), "").unwrap();
    let result = child.wait().await;
    assert!(result.success(), "{result:?}");

    tcp.set_nonblocking(true).unwrap();
    assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    for listener in unix {
        listener.set_nonblocking(true).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    Ok(())
}

async fn no_race_reaches_a_process_or_a_terminal_of_the_hosts(subject: Subject) -> Outcome {
    let hold = "import os, sys; print(os.ttyname(os.openpty()[1]), flush=True); sys.stdin.read()";
    let mut canary = std::process::Command::new("python3");
    let mut canary =
        canary.args(["-c", hold]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let terminal = BufReader::new(canary.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let result =
        subject.run(as_owner(script!("race_proc").args([canary.id().to_string(), terminal]))).await;
    canary.wait().unwrap();
    assert!(result.success(), "{result:?}");
    Ok(())
}

async fn a_protected_folder_stays_so_when_the_host_moves_it(subject: Subject) -> Outcome {
    let project = open_folder();
    plant(project.path(), &["hidden/file", "fixed/file"]);
    let path = |name| project.path().join(name);
    let spec = Spec::new()
        .writable(project.path())
        .cwd(project.path())
        .hide("hidden")
        .read_only(path("fixed"));
    let session = subject.session(spec.danger(Danger::HOST_ROOT)).await;
    fs::rename(path("hidden"), path("Hidden"))
        .and(fs::rename(path("fixed"), path("Fixed")))
        .unwrap();
    let script = "cat Hidden/file; ls Hidden; touch Fixed/new && echo made; mv Fixed aside && echo moved; cat Fixed/file";
    let result = session
        .run(Command::new("sh").args(["-c", script]).timeout(Duration::from_secs(300)))
        .await
        .unwrap();
    assert_eq!(result.stdout_text(), "#!/bin/echo secret\n");
    session.close().await.unwrap();
    Ok(())
}

async fn a_hidden_file_stays_so_when_the_host_removes_its_folder(subject: Subject) -> Outcome {
    let project = open_folder();
    plant(project.path(), &["hidden/file"]);
    let path = |name| project.path().join(name);
    let request = script!("removed").writable(project.path()).cwd(project.path()).hide("hidden");
    let mut child = subject.runner.spawn(as_owner(request)).await.unwrap();
    child.read().await.unwrap();
    fs::rename(path("hidden"), path("old")).and_then(|()| fs::remove_dir_all(path("old"))).unwrap();
    drop(child.stdin());
    let result = child.wait().await;
    assert!(result.success(), "{}", result.stderr_text());
    Ok(())
}
