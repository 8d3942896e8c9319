//! What `docker login` has stored.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use crate::{bad, manifest};

pub(crate) enum Credentials {
    /// `user:password`, in base64.
    Basic(String),
    /// An OAuth refresh token.
    Token(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    #[serde(default)]
    auths: BTreeMap<String, Stored>,
    #[serde(default)]
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

#[derive(Deserialize)]
struct Stored {
    auth: Option<String>,
    identitytoken: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    username: String,
    secret: String,
}

/// The credentials for the registry at `host`, if there are any.
pub(crate) fn find(host: &str) -> io::Result<Option<Credentials>> {
    let home = || Some(PathBuf::from(env::var_os("HOME")?).join(".docker"));
    let Some(folder) = env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(home) else {
        return Ok(None);
    };
    let path = folder.join("config.json");
    let Ok(bytes) = fs::read(&path) else { return Ok(None) };
    // The parser's own message could quote a secret.
    let config: Config = manifest::parse(&bytes)
        .map_err(|_| bad(format!("{path:?} is malformed: run `docker login` again")))?;

    // Older entries, and Docker Hub's, are whole URLs.
    let is_host = |key: &str| {
        key.rsplit("://")
            .next()
            .and_then(|rest| rest.split('/').next())
            .is_some_and(|name| name.eq_ignore_ascii_case(host))
    };
    let (key, stored) = config.auths.into_iter().find(|(key, _)| is_host(key)).unzip();
    let helper = match config.cred_helpers.iter().find(|(key, _)| is_host(key)) {
        Some((key, helper)) => Some((helper, key.as_str())),
        None => config.creds_store.as_ref().map(|helper| (helper, key.as_deref().unwrap_or(host))),
    };
    let helped = helper.and_then(|(helper, server)| ask(helper, server));
    Ok(helped.or_else(|| {
        let Stored { auth, identitytoken } = stored?;
        let given = |text: &String| !text.is_empty();
        identitytoken
            .filter(given)
            .map(Credentials::Token)
            .or(auth.filter(given).map(Credentials::Basic))
    }))
}

fn ask(helper: &str, server: &str) -> Option<Credentials> {
    let mut command = Command::new(format!("docker-credential-{helper}"));
    let mut child = command
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let _ = child.stdin.take()?.write_all(server.as_bytes());
    let Answer { username, secret } =
        manifest::parse(&child.wait_with_output().ok()?.stdout).ok()?;
    Some(match username.as_str() {
        "<token>" => Credentials::Token(secret),
        _ => Credentials::Basic(STANDARD.encode(format!("{username}:{secret}"))),
    })
}
