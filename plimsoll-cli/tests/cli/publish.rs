//! `--publish`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::Arc;

use plimsoll::{ContainerSandbox, GvisorSandbox, Sandbox};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};

use crate::shell::{Shell, signal};

pub(crate) fn add(suite: Suite) -> Suite {
    let gvisor: Arc<dyn Sandbox> = Arc::new(GvisorSandbox::new());
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    let suite = checks!(suite, "publish::gvisor", gvisor; a_dev_server_shows_an_edit_to_the_host);
    checks!(suite, "publish::container", container; a_bad_or_taken_port_is_refused_with_nothing_run)
}

/// The body of the page at `/`.
pub(crate) fn get(address: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer.split_once("\r\n\r\n").unwrap().1.into()
}

async fn a_dev_server_shows_an_edit_to_the_host(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let page = shell.here.path().join("index.html");
    std::fs::write(&page, "first").unwrap();
    let mut command = shell
        .command("--ro . --cwd . --publish 0:8000 --timeout 5m", "exec python3 -m http.server");
    let mut run = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut note, mut ready) = (String::new(), String::new());
    BufReader::new(run.stderr.as_mut().unwrap()).read_line(&mut note).unwrap();
    BufReader::new(run.stdout.as_mut().unwrap()).read_line(&mut ready).unwrap();
    let address = note.trim().rsplit(' ').next().unwrap();
    assert!(address.starts_with("127.0.0.1:") && ready.starts_with("Serving"), "{note}{ready}");

    assert_eq!(get(address), "first");
    std::fs::write(&page, "second, and longer").unwrap();
    assert_eq!(get(address), "second, and longer");
    signal("TERM", &run);
    assert_eq!(run.wait().unwrap().code(), Some(143));
    Ok(())
}

async fn a_bad_or_taken_port_is_refused_with_nothing_run(subject: Subject) -> Outcome {
    let (shell, taken) = (Shell::new(&subject), TcpListener::bind("127.0.0.1:0").unwrap());
    let taken = taken.local_addr().unwrap().port().to_string();
    for (port, why) in [
        (&*taken, "another host port"),
        ("70000", "HOST_PORT:PORT"),
        ("a:b", "HOST_PORT:PORT"),
        ("0", "port 0"),
    ] {
        let ran = shell.run(&format!("--publish {port}"), "echo ran");
        assert!(
            ran.status == 125 && ran.stdout.is_empty() && ran.stderr.contains(why),
            "{}",
            ran.stderr
        );
    }
    Ok(())
}
