//! Programs reach an allowed host, and no other.

use std::sync::Arc;
use std::time::Duration;

use plimsoll::egress::Egress;
use plimsoll::{
    Cell, Command, Danger, ErrorKind, Plimsoll, ProcessSandbox, Request, Sandbox, Spec,
};
use plimsoll_conformance::{Outcome, Skip, Subject, Suite, checks};

use crate::server::{Server, ok};

pub(crate) fn add(mut suite: Suite) -> Suite {
    for backend in Plimsoll::built_in() {
        suite = checks!(suite, backend.name(), backend;
            urllib_reaches_an_allowed_host_and_no_other,
            clients_such_as_curl_requests_and_pip_do_the_same,
            a_name_for_a_private_address_needs_that_address_listed,
            many_large_transfers_arrive_whole,
        );
    }
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    checks!(suite, "process", process; an_allow_list_is_refused_beside_the_hosts_network)
}

fn allowing(hosts: &[&str], port: u16) -> Spec {
    let allow = |all: Egress, host| all.allow_host(&format!("{host}:{port}")).unwrap();
    Spec::new().network(hosts.iter().fold(Egress::new(), allow))
}

fn slow(script: &str) -> Command {
    Command::new("sh").args(["-c", script, "sh"]).timeout(Duration::from_secs(300))
}

/// Each client must print `hello` for the one server, and never reach the other.
async fn assert_one_is_reached(subject: &Subject, servers: [Server; 2], clients: &[&str]) {
    let [allowed, other] = &servers;
    let session = subject.session(allowing(&["localhost", "127.0.0.1"], allowed.port)).await;
    session.write_file("ca.pem", format!("{}{}", allowed.ca, other.ca)).await.unwrap();
    for (client, scheme) in clients.iter().flat_map(|client| [(client, "http"), (client, "https")])
    {
        for (server, is_allowed) in [(allowed, true), (other, false)] {
            let target = format!("localhost:{}", server.port);
            let result =
                session.run(slow(client).arg(format!("{scheme}://{target}/"))).await.unwrap();
            assert_eq!(
                result.stdout_text().contains("hello"),
                is_allowed,
                "{client} {scheme}: {result:?}"
            );
            let requests = result.requests();
            assert!(
                !requests.is_empty()
                    && requests.iter().all(|r| r.allowed == is_allowed && r.target == target)
            );
            assert_eq!(requests[0].method, if scheme == "https" { "CONNECT" } else { "GET" });
        }
    }
    assert!(other.heads().is_empty());
}

async fn urllib_reaches_an_allowed_host_and_no_other(subject: Subject) -> Outcome {
    let urllib = r#"SSL_CERT_FILE=ca.pem python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read())' $1"#;
    assert_one_is_reached(&subject, [(); 2].map(|()| Server::start(|_, _| ok("hello"))), &[urllib])
        .await;

    // There is still no route: not even an allowed host is reached except through the gateway.
    let server = Server::start(|_, _| ok("hello"));
    let direct = Cell::python(format!(
        "import socket\nsocket.create_connection(('127.0.0.1', {}))",
        server.port
    ));
    let tried = subject.runner.eval(allowing(&["127.0.0.1"], server.port), direct).await.unwrap();
    assert!(
        tried.traceback.unwrap().contains("ConnectionRefusedError") && server.heads().is_empty()
    );
    Ok(())
}

async fn clients_such_as_curl_requests_and_pip_do_the_same(subject: Subject) -> Outcome {
    subject.needs_programs(&["curl", "pip3"]).await?;
    if !subject.run(Request::new("python3").args(["-c", "import requests"])).await.success() {
        return Err(Skip::for_lack_of("Python's requests"));
    }
    let build = r#"
import sys, zipfile
with zipfile.ZipFile(sys.stdout.buffer, "w") as wheel:
    wheel.writestr("canary.py", "print('hello')")
    wheel.writestr("canary-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: canary\nVersion: 1\n")
    wheel.writestr("canary-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    wheel.writestr("canary-1.dist-info/RECORD", "")
"#;
    let wheel = subject.run(Request::new("python3").args(["-c", build])).await.stdout().to_vec();
    let index = move |head: &str, _| match head.split(' ').nth(1).unwrap_or("") {
        "/canary/" => (
            "200 OK\r\ncontent-type: text/html".into(),
            b"<a href='/canary-1-py3-none-any.whl'>x</a>".into(),
        ),
        path if path.ends_with(".whl") => ok(wheel.clone()),
        _ => ok("hello"),
    };
    let clients = [
        "curl -sf --cacert ca.pem $1",
        r#"python3 -c 'import sys, requests; print(requests.get(sys.argv[1], verify="ca.pem").text)' $1"#,
        "rm -rf site; pip3 install -q --no-cache-dir --disable-pip-version-check --retries 0 --cert ca.pem \
         --target site --index-url $1 canary && python3 site/canary.py",
    ];
    assert_one_is_reached(&subject, [Server::start(index.clone()), Server::start(index)], &clients)
        .await;
    Ok(())
}

async fn a_name_for_a_private_address_needs_that_address_listed(subject: Subject) -> Outcome {
    let server = Server::start(|head, _| ok(head));
    let fetch = format!(
        "import urllib.request as u\nu.urlopen(u.Request('http://localhost:{}/a?b', headers={{'Host': 'other.test'}})).read()",
        server.port
    );
    let denied = subject
        .runner
        .eval(allowing(&["localhost"], server.port), Cell::python(&fetch))
        .await
        .unwrap();
    assert!(denied.traceback.unwrap().contains("403") && server.heads().is_empty());
    // The name is on record before it is resolved.
    assert!(denied.result.requests()[0].allowed);
    assert!(denied.result.requests()[1].reason.as_ref().unwrap().contains("must be listed too"));

    let spec = allowing(&["localhost", "127.0.0.1"], server.port);
    let head = subject.runner.eval(spec, Cell::python(fetch)).await.unwrap().value.unwrap();
    assert!(
        head.starts_with("b'GET /a?b HTTP")
            && head.contains("host: localhost:")
            && !head.contains("other.test")
    );
    Ok(())
}

async fn many_large_transfers_arrive_whole(subject: Subject) -> Outcome {
    let server = Server::start(|_, body| ok(body));
    let session = subject.session(allowing(&["127.0.0.1"], server.port)).await;
    let code = format!(
        r#"
import os, socket, urllib.request as u
from concurrent.futures import ThreadPoolExecutor
def echo(size):
    sent = os.urandom(size)
    return u.urlopen("http://127.0.0.1:{}/", sent).read() == sent
def babble():
    with socket.create_connection(("127.0.0.2", 61080)) as gateway:
        gateway.sendall(b"\0 no request\r\n\r\n")
        return gateway.recv(12)
# More than are served at once.
idle = [socket.create_connection(("127.0.0.2", 61080)) for _ in range(80)]
for connection in idle: connection.close()
babble(), all(ThreadPoolExecutor(8).map(echo, [1] * 80 + [2 << 20] * 4))
"#,
        server.port
    );
    let done = session.eval(Cell::python(code).timeout(Duration::from_secs(300))).await.unwrap();
    assert_eq!(
        (done.value.as_deref(), done.result.requests().len()),
        (Some("(b'HTTP/1.1 400', True)"), 84),
        "{done:?}"
    );
    Ok(())
}

async fn an_allow_list_is_refused_beside_the_hosts_network(subject: Subject) -> Outcome {
    let error = subject
        .refusal(
            Request::from_parts(allowing(&["127.0.0.1"], 1), Command::new("true"))
                .danger(Danger::HOST_NETWORK),
        )
        .await;
    assert!(
        error.kind() == ErrorKind::Unsupported
            && error.to_string().contains("--danger host-network"),
        "{error}"
    );
    Ok(())
}
