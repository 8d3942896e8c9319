//! Notes on the names that the code could not resolve, and the addresses that it could not reach.

use std::net::SocketAddr;

use plimsoll_core::{Note, NoteKind, Setting};

use crate::inspect::listeners;

pub(super) struct Network {
    pub(super) has_gateway: bool,
    pub(super) looks_at_host: bool,
}

impl Network {
    pub(super) fn unresolved(&self, name: &str) -> Option<Note> {
        let is_name = !name.is_empty()
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        // A server looks up the name of its own address.
        (is_name && !name.ends_with(".arpa")).then(|| self.note("look up", name, ""))
    }

    pub(super) fn unreached(&self, address: SocketAddr) -> Option<Note> {
        if !address.ip().is_loopback() && !address.ip().is_unspecified() {
            return Some(self.note("connect to", &address.to_string(), ""));
        }
        // Otherwise the code's own server is not up.
        let is_hosts = self.looks_at_host && listeners::ports().contains(&address.port());
        let target = format!("127.0.0.1:{}", address.port());
        let mut note = is_hosts.then(|| {
            self.note("connect to", &target, ", which is a port of the host's own loopback")
        })?;
        note.reveals_host = true;
        Some(note)
    }

    fn note(&self, verb: &str, target: &str, remark: &str) -> Note {
        let (tried, flag) =
            (format!("the code tried to {verb} {target:?}{remark}"), Setting::ALLOW_HOST);
        if self.has_gateway {
            let text = format!(
                "{tried}, without the proxy: it reaches the hosts of {flag} only through the one that HTTPS_PROXY names"
            );
            return Note::new(NoteKind::NO_NETWORK, text);
        }
        let text =
            format!("{tried}, and the sandbox has no network: allow that with {flag} {target}");
        Note::new(NoteKind::NO_NETWORK, text).with_fix(flag, target)
    }
}
