//! Code calls a mock CRM through the broker, and never holds its secret.

use std::fs;
use std::time::Duration;

use plimsoll::assure::Policy;
use plimsoll::egress::{Egress, Service};
use plimsoll::{Cell, ErrorKind, Plimsoll, Request, Session, Spec, Tier};
use plimsoll_conformance::{Outcome, Subject, Suite, checks, open_folder};

use crate::server::{Server, ok};

pub(crate) const SECRET: &str = "crm-4f9d2c81b7e6";

/// Sends the path as it is, where urllib would tidy it or follow a redirect.
const CALL: &str = r#"
import http.client, os, urllib.parse
def call(method, path, body=None, **headers):
    url = urllib.parse.urlsplit(os.environ["CRM_URL"])
    connection = http.client.HTTPConnection(url.netloc)
    connection.request(method, url.path + path, body, headers)
    reply = connection.getresponse()
    body = reply.read().decode()
    print(reply.reason, reply.getheaders(), body)
    return body if reply.status == 200 else reply.status
"#;

pub(crate) fn add(mut suite: Suite) -> Suite {
    for backend in Plimsoll::built_in() {
        suite = checks!(suite, backend.name(), backend;
            python_and_node_call_a_service_and_its_secret_is_nowhere,
            a_service_is_held_to_its_paths_its_budget_and_its_certificate,
        );
    }
    suite
}

fn crm(elsewhere: u16) -> Server {
    Server::start(move |head, body| match head.split(' ').nth(1).unwrap_or("") {
        _ if !head.contains(&format!("authorization: Bearer {SECRET}\r\n")) => {
            ("401 Who".into(), Vec::new())
        }
        "/v1/contacts/body" => ok(head),
        "/v1/contacts/header" => (format!("200 OK\r\nx-seen: {SECRET}"), Vec::new()),
        "/v1/contacts/reason" => {
            (format!("200 {SECRET}\r\nset-cookie: session=1"), b"plain".into())
        }
        "/v1/contacts/packed" => ("200 OK\r\ncontent-encoding: gzip".into(), b"unreadable".into()),
        "/v1/contacts/moved" => {
            (format!("302 Found\r\nlocation: http://127.0.0.1:{elsewhere}/"), Vec::new())
        }
        path => ok([path.as_bytes(), &body].concat()),
    })
}

pub(crate) async fn value(session: &Session, cell: Cell) -> String {
    let done = session.eval(cell.timeout(Duration::from_secs(300))).await.unwrap();
    let all = format!("{done:?}{}", serde_json::to_string(&done.result).unwrap());
    assert!(
        !all.contains(SECRET) && !all.contains("session=1") && done.result.success(),
        "{done:?}"
    );
    done.value.unwrap_or_default()
}

async fn python_and_node_call_a_service_and_its_secret_is_nowhere(subject: Subject) -> Outcome {
    subject.needs_programs(&["node"]).await?;
    let (elsewhere, folder) = (Server::start(|_, _| ok("")), open_folder());
    let server = crm(elsewhere.port);
    let policy = format!(
        "version = 1\n[class.a]\nfloor = 'process'\ntimeout = '5m'\nallow_hosts = ['*.example.test']\n\
         [class.a.service.crm]\nurl = 'https://localhost:{}/v1'\nallow = ['get /contacts/*', 'POST /notes']\n\
         secret_file = 'token'\nca_file = 'ca.pem'",
        server.port
    );
    for (name, text) in
        [("policy", policy), ("token", format!("{SECRET}\r\n")), ("ca.pem", server.ca.clone())]
    {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let policy = Policy::load(folder.path().join("policy")).unwrap();
    let sandbox = Plimsoll::builder(Tier::Process).backend(subject.backend).policy(&policy).build();
    let session = sandbox.session(Spec::new().class("a")).await.unwrap();

    value(&session, Cell::python(CALL)).await;
    let python = "call('GET', '/contacts/7?full=1', Authorization='Bearer mine'), call('POST', '/notes', ' hi')";
    assert_eq!(
        value(&session, Cell::python(python)).await,
        "('/v1/contacts/7?full=1', '/v1/notes hi')"
    );
    let node =
        "await (await fetch(`${process.env.CRM_URL}/notes`, { method: 'POST', body: '!' })).text()";
    assert_eq!(value(&session, Cell::javascript(node)).await, "'/v1/notes!'");
    let echoes =
        "[call('GET', '/contacts/' + name) for name in 'body header packed reason moved'.split()]";
    assert_eq!(value(&session, Cell::python(echoes)).await, "[502, 502, 502, 'plain', 302]");
    assert!(elsewhere.heads().is_empty());
    value(&session, Cell::shell("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -r crm- /etc/hosts /tmp ~ .; true")).await;

    let log = fs::read_to_string(policy.audit_log()).unwrap();
    let requests: Vec<_> =
        log.lines().filter(|line| line.contains(r#""event":"network""#)).collect();
    assert_eq!(
        (requests.len(), requests.iter().filter(|line| line.contains("withheld")).count()),
        (11, 3)
    );
    assert!(
        !log.contains(SECRET)
            && !log.contains("full=1")
            && !format!("{policy:?}{session:?}").contains(SECRET)
    );

    // A request may narrow the class's hosts, and add none.
    let asking =
        |host| Request::new("true").class("a").network(Egress::new().allow_host(host).unwrap());
    assert_eq!(
        sandbox.run(asking("example.test")).await.unwrap_err().kind(),
        ErrorKind::NotAllowed
    );
    assert!(sandbox.run(asking("a.example.test:443")).await.unwrap().success());

    // What cannot be logged is not let through.
    let before = server.heads().len();
    let waiting = "import time\nopen('up', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.01)\ncall('GET', '/contacts/7')";
    let break_log = async {
        while session.read_file("up").await.is_err() {}
        fs::write(policy.audit_log(), "no record\n").unwrap();
        session.write_file("go", "").await.unwrap();
    };
    assert_eq!(tokio::join!(value(&session, Cell::python(waiting)), break_log).0, "502");
    assert_eq!(server.heads().len(), before);
    Ok(())
}

async fn a_service_is_held_to_its_paths_its_budget_and_its_certificate(
    subject: Subject,
) -> Outcome {
    let (server, stranger) = (crm(1), crm(1));
    let declare = |name, port| {
        let service = Service::new(name, &format!("https://127.0.0.1:{port}/v1/")).unwrap();
        let service = service.allow("GET", "/contacts/*").unwrap().trust(&server.ca).unwrap();
        service.secret("Authorization", "Bearer ", SECRET).unwrap().max_calls(2)
    };
    let egress = Egress::new().service(declare("crm", server.port)).unwrap();
    let session = subject
        .session(Spec::new().network(egress.service(declare("fake", stranger.port)).unwrap()))
        .await;
    value(&session, Cell::python(CALL)).await;

    let denied = r#"
paths = "/admin /contacts /contacts/7/8 /contacts/../admin /contacts/%2e%2e /contacts/..%2fadmin /../v1/contacts/7"
{call("GET", path) for path in paths.split() + ["/contacts/7?_method=DELETE"]} | {call("DELETE", "/contacts/7")}"#;
    assert_eq!(value(&session, Cell::python(denied)).await, "{403}");
    assert!(server.heads().is_empty());
    let tidy =
        "call('GET', '//x/../contacts/./%37', X_HTTP_Method_Override='DELETE', Range='bytes=0-3')";
    let thrice = value(&session, Cell::python(format!("[{tidy} for _ in range(3)]"))).await;
    assert_eq!(thrice, "['/v1/contacts/7', '/v1/contacts/7', 429]");
    assert!(server.heads().iter().all(|head| !head.contains("DELETE") && !head.contains("bytes=")));

    let fake = "os.environ['CRM_URL'] = os.environ['FAKE_URL']\ncall('GET', '/contacts/7')";
    assert_eq!(value(&session, Cell::python(fake)).await, "502");
    assert_eq!(stranger.heads(), [""]);
    Ok(())
}
