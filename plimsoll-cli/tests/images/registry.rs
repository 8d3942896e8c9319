//! A real registry on loopback, and a gate before it that wants a token and can stall.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use plimsoll_conformance::{Skip, eventually, open_folder};
use tempfile::TempDir;

/// `user:secret`, as `docker login` stores it and as the registry does.
pub(crate) const LOGIN: &str = "dXNlcjpzZWNyZXQ=";
const ACCOUNTS: &str = "user:$2y$04$u./fYdAytjIFwhFJVeKzs.T4xn.FwEScV4FfuNxh4WF7r1VrFfiz2";

pub(crate) struct Registry {
    pub(crate) address: String,
    process: Child,
    _folder: TempDir,
}

impl Registry {
    /// Starts one that wants a password, and pushes a layout to it as `tools:1`.
    pub(crate) async fn serving(layout: &Path) -> Result<Registry, Skip> {
        let (folder, port) = (open_folder(), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = port.local_addr().unwrap().to_string();
        let config = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: data}}}}\nhttp: {{addr: '{address}'}}\n\
             auth: {{htpasswd: {{realm: test, path: accounts}}}}\n"
        );
        fs::write(folder.path().join("config.yml"), config).unwrap();
        fs::write(folder.path().join("accounts"), ACCOUNTS).unwrap();
        drop(port);
        let mut command = Command::new("docker-registry");
        command
            .args(["serve", "config.yml"])
            .current_dir(folder.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let process = command.spawn().map_err(|_| Skip::for_lack_of("docker-registry"))?;
        let registry = Registry { address, process, _folder: folder };
        eventually("the registry listens", || TcpStream::connect(&registry.address).is_ok()).await;

        let flags = ["--all", "--dest-tls-verify=false", "--dest-creds=user:secret"];
        skopeo(&flags, layout, &format!("docker://{}/tools:1", registry.address))?;
        Ok(registry)
    }

    /// Returns the gate's address. While `stall` is set, it sends only the start of large answers.
    pub(crate) fn gate(&self, stall: Arc<AtomicBool>) -> String {
        let (listener, behind) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.address.clone());
        let address = listener.local_addr().unwrap().to_string();
        let challenge =
            format!("WWW-Authenticate: Bearer realm=\"http://{address}/token\",service=\"gate\"");
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for mut client in listener.incoming().flatten() {
                let mut reader = BufReader::new(&client);
                // A TLS greeting is not a request.
                let is_http = reader.fill_buf().is_ok_and(|bytes| bytes.starts_with(b"GET"));
                let lines = reader.lines().take(if is_http { 99 } else { 0 }).map_while(Result::ok);
                let head =
                    lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\r\n");
                let mut answer = if head.contains("Bearer pass") {
                    let (mut upstream, mut answer) =
                        (TcpStream::connect(&behind).unwrap(), Vec::new());
                    let head = head.replace("Bearer pass", &format!("Basic {LOGIN}"));
                    write!(upstream, "{head}\r\nConnection: close\r\n\r\n").unwrap();
                    upstream.read_to_end(&mut answer).map(|_| answer).unwrap()
                } else if head
                    .starts_with("GET /token?service=gate&scope=repository%3Atools%3Apull")
                {
                    "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{\"token\": \"pass\"}".into()
                } else {
                    format!("HTTP/1.1 401 No\r\n{challenge}\r\nConnection: close\r\n\r\n").into()
                };
                let stalls = stall.load(SeqCst) && answer.len() > 100_000;
                answer.truncate(if stalls { 100_000 } else { usize::MAX });
                let _ = client.write_all(&answer);
                if stalls {
                    stalled.push(client);
                    stall.store(false, SeqCst);
                }
            }
        });
        address
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

pub(crate) fn skopeo(flags: &[&str], layout: &Path, target: &str) -> Result<(), Skip> {
    let mut command = Command::new("skopeo");
    command
        .args(["--insecure-policy", "copy"])
        .args(flags)
        .arg(format!("oci:{}", layout.display()))
        .arg(target);
    // It keeps a cache of blobs, and looks for credentials.
    command.env("HOME", layout).env("XDG_RUNTIME_DIR", layout).env("XDG_DATA_HOME", layout);
    let done = command.output().map_err(|_| Skip::for_lack_of("skopeo"))?;
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    Ok(())
}
