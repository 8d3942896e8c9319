//! What `docker login` has stored.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plimsoll_core::internal::clip;
use serde::Deserialize;

use crate::error::{if_present, invalid_data};
use crate::manifest;

/// A credential helper has no other way to say that it holds nothing for a server.
const NOT_FOUND: &str = "credentials not found in native keychain";

/// What the search for one registry's credentials gave.
#[derive(Default)]
pub(crate) struct Found {
    pub(crate) credentials: Option<Credentials>,
    /// Why some credentials may have been missed.
    pub(crate) problem: Option<String>,
}

pub(crate) enum Credentials {
    /// `user:password`, in base64.
    Basic(String),
    /// An OAuth refresh token.
    Token(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    auths: Option<BTreeMap<String, StoredLogin>>,
    cred_helpers: Option<BTreeMap<String, String>>,
    creds_store: Option<String>,
}

#[derive(Deserialize)]
struct StoredLogin {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    identitytoken: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperResponse {
    username: String,
    secret: String,
}

/// The credentials for the registry at `host`, if there are any.
pub(crate) fn find(host: &str) -> io::Result<Found> {
    let home = || Some(PathBuf::from(env::var_os("HOME")?).join(".docker"));
    let Some(folder) = env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(home) else {
        return Ok(Found::default());
    };
    let path = folder.join("config.json");
    let bytes = match if_present(fs::read(&path)) {
        Ok(bytes) => bytes.unwrap_or_default(),
        Err(cause) => {
            let problem = Some(format!("{path:?} cannot be read: {cause}"));
            return Ok(Found { credentials: None, problem });
        }
    };
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    if text.trim().is_empty() {
        return Ok(Found::default());
    }
    // The parser's own message could quote a secret.
    let config: Config = manifest::parse(&bytes)
        .map_err(|_| invalid_data(format!("{path:?} is malformed: run `docker login` again")))?;

    // Older entries, and Docker Hub's, are whole URLs.
    let is_host = |key: &str| {
        key.rsplit("://")
            .next()
            .and_then(|rest| rest.split('/').next())
            .is_some_and(|name| name.eq_ignore_ascii_case(host))
    };
    let auths: Vec<_> = config.auths.iter().flatten().filter(|(key, _)| is_host(key)).collect();
    let stored = auths.iter().find_map(|(_, stored)| stored.credentials());
    let (helper, server) = match config.cred_helpers.iter().flatten().find(|(key, _)| is_host(key))
    {
        Some((key, helper)) => (Some(helper), key.as_str()),
        None => (config.creds_store.as_ref(), auths.first().map_or(host, |(key, _)| key.as_str())),
    };
    let Some(helper) = helper.filter(|name| !name.is_empty()) else {
        return Ok(Found { credentials: stored, problem: None });
    };
    let program = format!("docker-credential-{helper}");
    Ok(match ask(&program, server) {
        Ok(helped) => Found { credentials: helped.or(stored), problem: None },
        Err(cause) => {
            let problem = format!(
                "the credential helper {program:?} failed: {cause}. Repair it, or take it out of {path:?}"
            );
            Found { credentials: stored, problem: Some(problem) }
        }
    })
}

impl StoredLogin {
    fn credentials(&self) -> Option<Credentials> {
        let given = |field: &Option<String>| field.clone().filter(|text| !text.is_empty());
        if let Some(token) = given(&self.identitytoken) {
            return Some(Credentials::Token(token));
        }
        if let Some(encoded) = given(&self.auth) {
            return Some(Credentials::Basic(encoded));
        }
        Some(basic(&given(&self.username)?, self.password.as_deref().unwrap_or_default()))
    }
}

fn basic(username: &str, password: &str) -> Credentials {
    Credentials::Basic(STANDARD.encode(format!("{username}:{password}")))
}

fn ask(program: &str, server: &str) -> io::Result<Option<Credentials>> {
    // The name goes in before the helper starts, so a helper that exits early cannot break the pipe.
    let (input, mut writer) = io::pipe()?;
    writer.write_all(clip(server, 1000).as_bytes())?;
    drop(writer);
    let output = Command::new(program).arg("get").stdin(input).output()?;
    match manifest::parse(&output.stdout) {
        Ok(HelperResponse { secret, .. }) if secret.is_empty() => Ok(None),
        Ok(HelperResponse { username, secret }) if username == "<token>" => {
            Ok(Some(Credentials::Token(secret)))
        }
        Ok(HelperResponse { username, secret }) => Ok(Some(basic(&username, &secret))),
        // What it printed is not quoted, since that could be a secret.
        Err(_) if output.status.success() => Err(invalid_data("its answer is malformed")),
        Err(_) => {
            let said = if output.stdout.is_empty() { &output.stderr } else { &output.stdout };
            match String::from_utf8_lossy(said).trim() {
                NOT_FOUND => Ok(None),
                said => Err(io::Error::other(format!("{:?} ({})", clip(said, 200), output.status))),
            }
        }
    }
}
