//! Clients that hold many connections, and clients of the sandbox's own servers.

use std::sync::Barrier;
use std::time::Duration;

use plimsoll::egress::{Egress, Service};
use plimsoll::{Cell, Command, Plimsoll, Spec, Tier};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};

use crate::server::{Server, ok};
use crate::services::value;

const OWN_SERVER: &str = r#"
import http.server, socket, threading, urllib.error, urllib.request
class Own(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"own")
threading.Thread(target=http.server.ThreadingHTTPServer(("", 9000), Own).serve_forever, daemon=True).start()
def get(host, port=9000):
    try:
        return urllib.request.urlopen(f"http://{host}:{port}/").read().decode()
    except urllib.error.HTTPError as error:
        return f"{error.code} {error.reason}"
"#;

pub(crate) fn add(mut suite: Suite) -> Suite {
    for backend in Plimsoll::built_in() {
        suite = checks!(suite, backend.name(), backend;
            idle_connections_keep_no_new_one_waiting,
            many_calls_to_a_service_are_under_way_at_once,
            the_codes_own_server_is_reached_by_each_of_its_names,
            the_codes_own_server_is_reached_through_the_gateway_too,
            a_denied_loopback_port_is_not_advised_onto_the_list,
        );
    }
    suite
}

fn allowing(port: u16) -> Spec {
    Spec::new().network(Egress::new().allow_host(&format!("127.0.0.1:{port}")).unwrap())
}

async fn idle_connections_keep_no_new_one_waiting(subject: Subject) -> Outcome {
    let server = Server::start(|_, _| ok("hello"));
    let session = subject.session(allowing(server.port)).await;
    // A connection that had to be closed to make room fails when it is used again.
    let code = format!(
        r#"
import http.client
def connect(tunnel=False):
    connection = http.client.HTTPConnection("127.0.0.2", 61080, timeout=120)
    if tunnel:
        connection.set_tunnel("127.0.0.1", {port})
        connection.connect()
    return connection
def get(connection):
    connection.request("GET", "http://127.0.0.1:{port}/")
    assert connection.getresponse().read() == b"hello"
    return connection
def twice(count):
    pool = [get(connect()) for _ in range(count)]
    kept = sum(get(connection).sock is not None for connection in pool)
    for connection in pool: connection.close()
    return kept
"#,
        port = server.port
    );
    value(&session, Cell::python(code)).await;
    assert_eq!(value(&session, Cell::python("twice(100)")).await, "100");
    assert_eq!(value(&session, Cell::python("twice(300) < 256")).await, "True");
    let tunnels = "len([get(tunnel) for tunnel in [connect(tunnel=True) for _ in range(100)]])";
    assert_eq!(value(&session, Cell::python(tunnels)).await, "100");
    Ok(())
}

async fn many_calls_to_a_service_are_under_way_at_once(subject: Subject) -> Outcome {
    let all_arrived = Barrier::new(20);
    let server = Server::start(move |_, body| {
        all_arrived.wait();
        ok(body)
    });
    let service = Service::new("llm", &format!("http://127.0.0.1:{}", server.port)).unwrap();
    let egress = Egress::new().service(service.allow("POST", "/chat").unwrap()).unwrap();
    let session = subject.session(Spec::new().network(egress)).await;
    let code = r#"
import http.client
pool = [http.client.HTTPConnection("127.0.0.2", 61080, timeout=60) for _ in range(20)]
for connection in pool: connection.request("POST", "/llm/chat", "hi")
{connection.getresponse().read() for connection in pool}"#;
    assert_eq!(value(&session, Cell::python(code)).await, "{b'hi'}");
    Ok(())
}

async fn the_codes_own_server_is_reached_by_each_of_its_names(subject: Subject) -> Outcome {
    let egress = Egress::new().allow_host("a.invalid").unwrap();
    let session = subject.session(Spec::new().network(egress)).await;
    value(&session, Cell::python(OWN_SERVER)).await;
    // At the process tier, the host's name is the host's own.
    let name = if subject.tier() > Tier::Process { "socket.gethostname()" } else { "'sandbox'" };
    let each = format!("{{get(host) for host in ['127.0.0.1', 'localhost', '0.0.0.0', {name}]}}");
    assert_eq!(value(&session, Cell::python(each)).await, "{'own'}");
    Ok(())
}

async fn the_codes_own_server_is_reached_through_the_gateway_too(subject: Subject) -> Outcome {
    subject.needs_programs(&["busybox", "curl"]).await?;
    let server = Server::start(|_, _| ok("host"));
    let session = subject.session(allowing(server.port)).await;
    value(&session, Cell::python(OWN_SERVER)).await;
    // More than are open at once, so each must have been closed.
    let both =
        format!("{{get('127.0.0.1') for _ in range(300)}}, get('127.0.0.1', {})", server.port);
    let done = session.eval(Cell::python(both).timeout(Duration::from_secs(300))).await.unwrap();
    assert_eq!(done.value.as_deref(), Some("({'own'}, 'host')"), "{done:?}");
    assert_eq!(done.result.requests().len(), 1);

    let clients = "for host in 127.0.0.1 localhost 0.0.0.0 sandbox; do busybox wget -qO- http://$host:9000; done
        curl -s --proxytunnel http://127.0.0.1:9000";
    let done = session.run(Command::new("sh").args(["-c", clients])).await.unwrap();
    assert_eq!(done.stdout_text(), "own".repeat(5), "{done:?}");
    Ok(())
}

async fn a_denied_loopback_port_is_not_advised_onto_the_list(subject: Subject) -> Outcome {
    let [allowed, other] = [(); 2].map(|()| Server::start(|_, _| ok("host")));
    let session = subject.session(allowing(allowed.port)).await;
    value(&session, Cell::python(OWN_SERVER)).await;
    let denial = value(&session, Cell::python(format!("get('127.0.0.1', {})", other.port))).await;
    assert!(denial.contains("403") && denial.contains("sandbox's own"), "{denial}");
    assert!(!denial.contains("--allow-host") && other.heads().is_empty(), "{denial}");
    Ok(())
}
