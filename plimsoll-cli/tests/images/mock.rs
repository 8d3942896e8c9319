//! A registry on loopback that serves a layout, and whose answers a check can spoil.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use serde_json::Value;

pub(crate) struct Asked {
    /// The mock's own address.
    pub(crate) address: String,
    pub(crate) path: String,
    headers: Vec<String>,
    /// What the layout has at that path.
    pub(crate) content: Vec<u8>,
}

impl Asked {
    pub(crate) fn header(&self, wanted: &str) -> Option<&str> {
        let mut headers = self.headers.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value)
    }

    /// Where its `Range` starts.
    pub(crate) fn offset(&self) -> usize {
        let range = self.header("Range").unwrap_or("bytes=0-");
        range.trim_start_matches("bytes=").trim_end_matches('-').parse().unwrap()
    }

    /// What a sound registry answers.
    pub(crate) fn served(&self) -> Vec<u8> {
        let (offset, size) = (self.offset(), self.content.len());
        match offset {
            0 => answer("200 OK", &self.content),
            _ => answer(
                &format!("206 Partial\r\nContent-Range: bytes {offset}-{}/{size}", size - 1),
                &self.content[offset..],
            ),
        }
    }
}

/// `head` is the status, and any further header lines.
pub(crate) fn answer(head: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head = format!("HTTP/1.1 {head}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n");
    [head.as_bytes(), body].concat()
}

/// Returns the reference of the layout's image. Each connection gets what `respond` returns, and is closed.
pub(crate) fn serve(
    layout: &Path,
    mut respond: impl FnMut(&Asked) -> Vec<u8> + Send + 'static,
) -> String {
    let (listener, layout) = (TcpListener::bind("127.0.0.1:0").unwrap(), layout.to_owned());
    let reference = format!("{}/tools:1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            if let Some(asked) = read_request(&client, &layout) {
                // The client may have left.
                let _ = client.write_all(&respond(&asked));
            }
        }
    });
    reference
}

fn read_request(client: &TcpStream, layout: &Path) -> Option<Asked> {
    let mut reader = BufReader::new(client);
    // A TLS greeting is not a request.
    if !reader.fill_buf().ok()?.starts_with(b"GET") {
        return None;
    }
    let mut lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let path = lines.next()?.split(' ').nth(1)?.to_owned();
    let index: Value =
        serde_json::from_slice(&fs::read(layout.join("index.json")).unwrap()).unwrap();
    let named =
        if path.ends_with("/1") { index["manifests"][0]["digest"].as_str()? } else { &path };
    let content = match named.split_once("sha256:") {
        Some((_, hex)) => fs::read(layout.join("blobs/sha256").join(hex)).unwrap(),
        None => Vec::new(),
    };
    let address = client.local_addr().unwrap().to_string();
    Some(Asked { address, path, headers: lines.collect(), content })
}
