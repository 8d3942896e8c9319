//! A service's reply arrives as it is sent, and a failed one is not asked for again.

use std::io::{self, Write};
use std::sync::{Mutex, mpsc};

use plimsoll::egress::{Egress, Service};
use plimsoll::{Cell, Plimsoll, Session, Spec, Tier};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};

use crate::server::Server;
use crate::services::{SECRET, value};

const CLIENT: &str = r#"
import http.client, socket
def post(path, service="llm"):
    connection = http.client.HTTPConnection("127.0.0.2", 61080, timeout=60)
    connection.request("POST", f"/{service}/{path}", "")
    return connection.getresponse()
def rest(reply):
    try:
        return reply.read()
    except http.client.IncompleteRead as cut:
        return "cut", cut.partial
"#;

pub(crate) fn add(mut suite: Suite) -> Suite {
    for backend in Plimsoll::built_in().into_iter().filter(|backend| backend.tier() > Tier::Process)
    {
        suite = checks!(suite, backend.name(), backend;
            each_event_arrives_before_the_next_is_sent,
            a_stream_is_cut_before_the_secret_and_never_seems_whole,
            a_reply_too_long_to_hold_arrives_whole,
            an_error_after_the_call_tells_clients_not_to_retry,
        );
    }
    suite
}

fn service(name: &str, server: &Server) -> Service {
    let service = Service::new(name, &format!("https://127.0.0.1:{}", server.port)).unwrap();
    service.allow("POST", "/**").unwrap().secret("Authorization", "Bearer ", SECRET).unwrap()
}

async fn client_of(subject: &Subject, server: &Server) -> Session {
    let egress = Egress::new().service(service("llm", server).trust(&server.ca).unwrap());
    let session = subject.session(Spec::new().network(egress.unwrap())).await;
    value(&session, Cell::python(CLIENT)).await;
    session
}

fn path(head: &str) -> &str {
    head.split(' ').nth(1).unwrap().trim_start_matches('/')
}

fn start_chunks(to: &mut dyn Write, media_type: &str) -> io::Result<()> {
    write!(
        to,
        "HTTP/1.1 200 OK\r\ncontent-type: {media_type}\r\ntransfer-encoding: chunked\r\n\r\n"
    )?;
    to.flush()
}

/// An empty one ends the reply.
fn chunk(to: &mut dyn Write, text: &str) -> io::Result<()> {
    write!(to, "{:x}\r\n{text}\r\n", text.len())?;
    to.flush()
}

async fn each_event_arrives_before_the_next_is_sent(subject: Subject) -> Outcome {
    let (send, pieces) = mpsc::channel::<&str>();
    let pieces = Mutex::new(pieces);
    let server = Server::scripted(move |head, _, to| {
        start_chunks(to, path(head).trim_start_matches("stream?"))?;
        for piece in pieces.lock().unwrap().iter().take_while(|piece| !piece.is_empty()) {
            chunk(to, piece)?;
        }
        chunk(to, "")
    });
    let session = client_of(&subject, &server).await;
    // Some end as the secret starts. Holding just those back would tell the code how it starts.
    let events = ["data: one\n\n", "data: crm-4f\n\n", "event: a\r\ndata: crm\r\n\r\n"];
    let lines = ["{\"a\":1}\n", "{\"b\":\"crm-\"}\n", "[]\n"];
    for (media_type, pieces) in [
        ("text/event-stream;charset=utf-8", events),
        ("application/x-ndjson", lines),
        ("application/json", lines),
    ] {
        value(&session, Cell::python(format!("reply = post('stream?{media_type}')"))).await;
        for piece in pieces {
            send.send(piece).unwrap();
            let read = format!("reply.read({}).decode() == {piece:?}", piece.len());
            assert_eq!(value(&session, Cell::python(read)).await, "True");
        }
        send.send("").unwrap();
        assert_eq!(value(&session, Cell::python("rest(reply)")).await, "b''");
    }
    Ok(())
}

async fn a_stream_is_cut_before_the_secret_and_never_seems_whole(subject: Subject) -> Outcome {
    let (go_on, waiting) = mpsc::channel();
    let waiting = Mutex::new(waiting);
    let server = Server::scripted(move |head, _, to| {
        let (start, end) = SECRET.split_at(SECRET.len() - 1);
        start_chunks(to, "text/event-stream")?;
        if path(head) == "at-once" {
            return chunk(to, &format!("{SECRET}\n\n")).and_then(|()| chunk(to, ""));
        }
        chunk(to, &format!("data: one\n\ndata: {start}"))?;
        waiting.lock().unwrap().recv().map_err(io::Error::other)?;
        if path(head) == "breaks" {
            return Ok(());
        }
        chunk(to, &format!("{end}\n\n")).and_then(|()| chunk(to, ""))
    });
    let session = client_of(&subject, &server).await;
    for (path, denials) in [("echoes", 1), ("breaks", 0)] {
        let first = Cell::python(format!("reply = post('{path}')\nreply.read(17)"));
        assert_eq!(value(&session, first).await, r"b'data: one\n\ndata: '");
        go_on.send(()).unwrap();
        let done = session.eval(Cell::python("rest(reply)")).await.unwrap();
        assert_eq!(done.value.as_deref(), Some("('cut', b'')"), "{done:?}");
        let reasons = done.result.requests().iter().filter_map(|entry| entry.reason.as_ref());
        assert_eq!(reasons.filter(|why| why.contains("has the secret")).count(), denials);
    }
    // A client that got no status at all would make the call again.
    assert_eq!(value(&session, Cell::python("rest(post('at-once'))")).await, "('cut', b'')");

    // Under HTTP/1.0 a cut looks like the end, so the reply is checked whole.
    go_on.send(()).unwrap();
    let old = "old = socket.create_connection(('127.0.0.2', 61080))\n\
               old.sendall(b'POST /llm/echoes HTTP/1.0\\r\\n\\r\\n')\nold.recv(12)";
    assert_eq!(value(&session, Cell::python(old)).await, "b'HTTP/1.0 502'");
    Ok(())
}

async fn a_reply_too_long_to_hold_arrives_whole(subject: Subject) -> Outcome {
    // Zero bytes could lie inside a secret, so a run of them is held back until it ends.
    let body = [vec![b'a'; 1 << 20], vec![0; 1 << 20]].concat().repeat(9);
    let server = Server::start(move |_, _| crate::server::ok(body.clone()));
    let session = client_of(&subject, &server).await;
    let same = "rest(post('file')) == (b'a' * 2**20 + bytes(2**20)) * 9";
    assert_eq!(value(&session, Cell::python(same)).await, "True");
    Ok(())
}

async fn an_error_after_the_call_tells_clients_not_to_retry(subject: Subject) -> Outcome {
    let server = Server::scripted(|head, _, to| match path(head) {
        "silent" => Ok(()),
        "short" => write!(to, "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nabc"),
        "packed" => {
            write!(to, "HTTP/1.1 200 OK\r\ncontent-encoding: br\r\ncontent-length: 0\r\n\r\n")
        }
        "busy" => write!(to, "HTTP/1.1 503 Busy\r\ncontent-length: 0\r\n\r\n"),
        _ => write!(to, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{SECRET}", SECRET.len()),
    });
    let egress = Egress::new()
        .service(service("llm", &server).trust(&server.ca).unwrap().max_calls(5))
        .and_then(|egress| egress.service(service("untrusted", &server)))
        .and_then(|egress| egress.allow_host(&format!("127.0.0.1:{}", server.port)));
    let session = subject.session(Spec::new().network(egress.unwrap())).await;
    value(&session, Cell::python(CLIENT)).await;
    let proxied = format!(
        "(c := http.client.HTTPConnection('127.0.0.2', 61080)).request('POST', 'http://127.0.0.1:{}/silent') \
         or c.getresponse()",
        server.port
    );
    for (call, expected) in [
        ("post('silent')", "(502, 'false')"),
        ("post('short')", "(502, 'false')"),
        ("post('packed')", "(502, 'false')"),
        ("post('echoes')", "(502, 'false')"),
        (&proxied, "(502, 'false')"),
        // The service's own error is the client's to judge, and so is a call that was never sent.
        ("post('busy')", "(503, None)"),
        ("post('a', 'untrusted')", "(502, None)"),
        ("post('over-the-budget')", "(429, 'false')"),
    ] {
        let code = format!("reply = {call}\nreply.status, reply.getheader('x-should-retry')");
        assert_eq!(value(&session, Cell::python(code)).await, expected, "{call}");
    }
    Ok(())
}
