//! What rests on the host's environment variables: its proxy, and the authorities that it trusts.
//!
//! Each check starts this program again as the host, with variables of its own. Loopback never goes
//! through a proxy, so the checks name their servers as 0.0.0.0, which Linux connects to loopback too.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use plimsoll::assure::Policy;
use plimsoll::{Plimsoll, Request, Tier};
use plimsoll_conformance::{Outcome, Subject, Suite, checks, open_folder};

use crate::server::{Server, ok};
use crate::services::SECRET;

const AS_HOST: &str = "--as-host";
/// `me:p@ss-word` in base64.
const LOGIN: &str = "bWU6cEBzcy13b3Jk";

pub(crate) fn add(mut suite: Suite) -> Suite {
    for backend in Plimsoll::built_in().into_iter().filter(|backend| backend.tier() > Tier::Process)
    {
        suite = checks!(suite, backend.name(), backend;
            busybox_wget_fetches_an_https_url_whose_certificate_the_host_trusts,
            the_hosts_proxy_is_followed_only_when_asked,
            the_hosts_proxy_login_never_reaches_the_code,
        );
    }
    suite
}

/// If this program was started as a host, runs one script and prints what came of it.
pub(crate) fn serve_as_host() -> bool {
    let arguments: Vec<_> = env::args().collect();
    let [_, flag, backend, policy, script] = &arguments[..] else { return false };
    if flag != AS_HOST {
        return false;
    }
    let backend = Plimsoll::built_in().into_iter().find(|own| own.name() == backend).unwrap();
    let policy = Policy::load(policy).unwrap();
    let sandbox = Plimsoll::builder(Tier::Process).backend(backend).policy(&policy).build();
    let request = Request::new("sh").args(["-c", &format!("exec 2>&1; {script}")]).class("a");
    let text = match tokio::runtime::Runtime::new().unwrap().block_on(sandbox.run(request)) {
        Ok(result) => result.stdout_text().into_owned(),
        Err(error) => error.to_string(),
    };
    io::stdout().write_all(text.as_bytes()).unwrap();
    true
}

/// A host that trusts `server`, and has a class with `keys`.
struct Host<'a> {
    subject: &'a Subject,
    server: &'a Server,
    keys: String,
}

impl Host<'_> {
    async fn run(&self, variables: &[(&str, &str)], script: &str) -> String {
        let folder = open_folder();
        let (policy, ca) = (folder.path().join("policy"), folder.path().join("ca.pem"));
        let class = "version = 1\n[class.a]\nfloor = 'container'\ntimeout = '5m'";
        fs::write(&policy, format!("{class}\n{}", self.keys)).unwrap();
        fs::write(&ca, &self.server.ca).unwrap();
        let mut host = tokio::process::Command::new(env::current_exe().unwrap());
        for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
            host.env_remove(name).env_remove(name.to_uppercase());
        }
        host.env("SSL_CERT_FILE", ca).env("TOKEN", SECRET).envs(variables.iter().copied());
        host.args([AS_HOST, self.subject.backend.name()]).arg(policy).arg(script);
        let output = host.output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

/// A proxy that wants [`LOGIN`], and leads only to one port of loopback.
struct Proxy {
    port: u16,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    fn start(to: u16) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy { port: listener.local_addr().unwrap().port(), lines: Arc::default() };
        let lines = proxy.lines.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let lines = lines.clone();
                thread::spawn(move || Proxy::serve(client, to, &lines));
            }
        });
        proxy
    }

    fn serve(mut client: TcpStream, to: u16, lines: &Mutex<Vec<String>>) -> io::Result<()> {
        let (mut from, mut head) = (BufReader::new(client.try_clone()?), String::new());
        while from.read_line(&mut head)? > 2 {}
        lines.lock().unwrap().push(head.split(" HTTP/").next().unwrap().into());
        let mut answer = |status: &str, body: &str| {
            write!(client, "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
        };
        if !head.contains(&format!("proxy-authorization: Basic {LOGIN}\r\n")) {
            return answer("407 Who", "");
        } else if head.contains("/quoted") {
            return answer("503 Error", &head);
        } else if !head.starts_with("CONNECT") {
            return answer("200 OK", "forwarded ");
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let mut server = TcpStream::connect(("127.0.0.1", to))?;
        let mut to_server = server.try_clone()?;
        thread::spawn(move || io::copy(&mut from, &mut to_server));
        io::copy(&mut server, &mut client)?;
        client.shutdown(Shutdown::Both)
    }

    /// The method and target of each request since the last call.
    fn take_lines(&self) -> Vec<String> {
        std::mem::take(&mut self.lines.lock().unwrap())
    }
}

async fn busybox_wget_fetches_an_https_url_whose_certificate_the_host_trusts(
    subject: Subject,
) -> Outcome {
    subject.needs_programs(&["busybox"]).await?;
    let [server, untrusted, unlisted] = [(); 3].map(|()| Server::start(|_, _| ok("hello")));
    let keys =
        format!("allow_hosts = ['127.0.0.1:{}', '127.0.0.1:{}']", server.port, untrusted.port);
    let host = Host { subject: &subject, server: &server, keys };
    let wget = |server: &Server| format!("busybox wget -qO- https://127.0.0.1:{}/a", server.port);

    assert_eq!(host.run(&[], &wget(&server)).await, "hello");
    assert!(server.heads()[0].starts_with("GET /a HTTP/1.1"));
    let refusal = host.run(&[], &wget(&untrusted)).await;
    assert!(refusal.contains("502") && refusal.contains("certificate"), "{refusal}");
    assert_eq!(untrusted.heads(), [""]);
    assert!(host.run(&[], &wget(&unlisted)).await.contains("403") && unlisted.heads().is_empty());
    Ok(())
}

async fn the_hosts_proxy_is_followed_only_when_asked(subject: Subject) -> Outcome {
    subject.needs_programs(&["busybox", "curl"]).await?;
    let server = Server::start(|_, _| ok("served "));
    let (proxy, at) = (Proxy::start(server.port), format!("0.0.0.0:{}", server.port));
    let keys = format!(
        "allow_hosts = ['{at}', '127.0.0.1:{}']\n\
         service.crm = {{ url = 'https://{at}', allow = 'GET /a', secret_env = 'TOKEN' }}",
        server.port
    );
    let direct = Host { subject: &subject, server: &server, keys };
    let asked = Host { keys: format!("host_proxy = true\n{}", direct.keys), ..direct };
    let url = format!("http://me:p%40ss-word@127.0.0.1:{}", proxy.port);
    let variables = [("http_proxy", &*url), ("HTTPS_PROXY", &*url)];
    let script = format!(
        "curl -s http://{at}/a?b; curl -sk https://{at}/; busybox wget -qO- https://{at}/; \
         curl -s $CRM_URL/a; curl -s http://127.0.0.1:{}/",
        server.port
    );

    assert_eq!(asked.run(&variables, &script).await, format!("forwarded {}", "served ".repeat(4)));
    let connect = format!("CONNECT {at}");
    assert_eq!(
        proxy.take_lines(),
        [&*format!("GET http://{at}/a?b"), &connect, &connect, &connect]
    );
    assert!(server.heads().iter().all(|head| !head.contains(LOGIN)));

    let exempt = [("all_proxy", &*url), ("no_proxy", "a.invalid, 0.0.0.0/8")];
    assert_eq!(asked.run(&exempt, &script).await, "served ".repeat(5));
    assert_eq!(direct.run(&variables, &script).await, "served ".repeat(5));
    let unlisted = asked.run(&variables, &format!("curl -s http://0.0.0.0:{}/", proxy.port)).await;
    assert!(unlisted.contains("allow-list"), "{unlisted}");
    // A proxy that cannot be used is not passed over.
    let socks = format!("socks5://me:hidden@127.0.0.1:{}", proxy.port);
    let refusal = asked.run(&[("https_proxy", &socks)], &script).await;
    assert!(refusal.contains("https_proxy") && !refusal.contains("hidden"), "{refusal}");
    assert!(proxy.take_lines().is_empty());
    Ok(())
}

async fn the_hosts_proxy_login_never_reaches_the_code(subject: Subject) -> Outcome {
    subject.needs_programs(&["busybox", "curl"]).await?;
    let server = Server::start(|_, _| ok("served"));
    let (proxy, at) = (Proxy::start(server.port), format!("0.0.0.0:{}", server.port));
    let keys = format!("host_proxy = true\nallow_hosts = '{at}'");
    let host = Host { subject: &subject, server: &server, keys };

    let url = format!("http://me:p%40ss-word@127.0.0.1:{}", proxy.port);
    let script = format!("env; curl -si http://{at}/quoted; curl -si -X TRACE http://{at}/");
    let seen = host.run(&[("all_proxy", &url)], &script).await;
    assert!(seen.contains("HTTP/1.1 502") && seen.contains("HTTP/1.1 403"), "{seen}");
    assert!(!seen.contains(LOGIN) && !seen.contains("ss-word"), "{seen}");

    let url = format!("127.0.0.1:{}", proxy.port);
    let script = format!("curl -s http://{at}/; busybox wget -qO- https://{at}/");
    let seen = host.run(&[("all_proxy", &url)], &script).await;
    assert_eq!(seen.matches("the host's proxy answered 407").count(), 2, "{seen}");
    assert!(server.heads().is_empty());
    Ok(())
}
