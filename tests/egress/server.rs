//! A small web server on loopback, which remembers what it was asked.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

/// Takes the request's head and body, and writes the reply.
type Answer = dyn Fn(&str, Vec<u8>, &mut dyn Write) -> io::Result<()> + Send + Sync;

pub(crate) struct Server {
    pub(crate) port: u16,
    /// The authority that vouches for it, as PEM.
    pub(crate) ca: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` takes the request's head and body, and gives the status with any headers, and a body.
    pub(crate) fn start(
        answer: impl Fn(&str, Vec<u8>) -> (String, Vec<u8>) + Send + Sync + 'static,
    ) -> Server {
        Server::scripted(move |head, body, to| {
            let (status, body) = answer(head, body);
            let length = body.len();
            let top = format!(
                "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n"
            );
            to.write_all(&[top.as_bytes(), &body].concat())
        })
    }

    /// It speaks TLS to a caller that starts with it, and plain HTTP to others.
    pub(crate) fn scripted(
        answer: impl Fn(&str, Vec<u8>, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) -> Server {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        (authority.is_ca, authority.key_usages) =
            (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let (mut own, key) = (
            CertificateParams::new(["localhost", "127.0.0.1", "0.0.0.0"].map(String::from))
                .unwrap(),
            KeyPair::generate().unwrap(),
        );
        own.use_authority_key_identifier_extension = true;
        let chain = vec![own.signed_by(&key, &authority).unwrap().into()];
        let tls = Arc::new(
            ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, key.into())
                .unwrap(),
        );

        let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
        let server = Server {
            port: listener.local_addr().unwrap().port(),
            ca: authority.pem(),
            heads: Arc::default(),
        };
        let heads = server.heads.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (tls, answer, heads) = (tls.clone(), answer.clone(), heads.clone());
                let index = heads
                    .lock()
                    .map(|mut heads| (heads.push(String::new()), heads.len() - 1).1)
                    .unwrap();
                let note = move |head: &str| heads.lock().unwrap()[index] = head.into();
                std::thread::spawn(move || {
                    let mut first = [0];
                    match stream.peek(&mut first).map(|_| first) {
                        Ok([0x16]) => serve(
                            StreamOwned::new(ServerConnection::new(tls).unwrap(), stream),
                            &*answer,
                            note,
                        ),
                        _ => serve(stream, &*answer, note),
                    }
                });
            }
        });
        server
    }

    /// For each connection so far, its request's head.
    pub(crate) fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}

pub(crate) fn ok(body: impl Into<Vec<u8>>) -> (String, Vec<u8>) {
    ("200 OK".into(), body.into())
}

fn serve(stream: impl Read + Write, answer: &Answer, note: impl Fn(&str)) -> io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    while stream.read_line(&mut head)? > 2 {}
    note(&head);
    let length = head
        .to_lowercase()
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;
    answer(&head, body, stream.get_mut())?;
    stream.get_mut().flush()
}
