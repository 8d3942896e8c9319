//! The pulling side of the OCI distribution protocol.

use std::io::{self, Read};
use std::net::IpAddr;
use std::time::Duration;

use oci_spec::distribution::Reference;
use serde::Deserialize;
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, ResponseExt};

use crate::bad;
use crate::credentials::{self, Credentials};
use crate::digest::Digest;
use crate::manifest::{self, Document, Source};

const MOST_REDIRECTS: usize = 10;

/// One repository of one registry.
pub(crate) struct Registry {
    agent: Agent,
    scheme: &'static str,
    host: String,
    repository: String,
    authorization: Option<String>,
}

#[derive(Deserialize)]
struct Granted {
    token: Option<String>,
    access_token: Option<String>,
}

impl Registry {
    /// Also returns the index or the manifest that the reference stands for.
    pub(crate) fn find(reference: &str) -> io::Result<(Registry, Document)> {
        let reference: Reference = reference
            .parse()
            .map_err(|cause| bad(format!("{cause}: give one such as python:3.12-slim")))?;
        let host = reference.resolve_registry().to_owned();
        let minute = Some(Duration::from_secs(60));
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .user_agent(concat!("plimsoll/", env!("CARGO_PKG_VERSION")))
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .timeout_connect(minute)
            .timeout_recv_response(minute)
            .timeout_per_read(minute)
            .timeout_recv_body(Some(Duration::from_secs(3600)));
        let local = is_loopback(&format!("https://{host}"));
        config = if local { config.proxy(None) } else { config.https_only(true) };
        let (agent, repository) = (Agent::from(config.build()), reference.repository().to_owned());
        let scheme = if local && agent.get(format!("https://{host}/v2/")).call().is_err() {
            "http"
        } else {
            "https"
        };
        let mut registry = Registry { agent, scheme, host, repository, authorization: None };

        let wanted = reference.digest().or(reference.tag()).unwrap_or("latest");
        let bytes = manifest::read(registry.manifest(wanted)?)?;
        if let Some(digest) = reference.digest() {
            Digest::parse(digest)?.verify(&Digest::of(&bytes))?;
        }
        Ok((registry, manifest::parse(&bytes)?))
    }

    fn get(&mut self, kind: &str, name: &str) -> io::Result<Box<dyn Read>> {
        let url = format!("{}://{}/v2/{}/{kind}/{name}", self.scheme, self.host, self.repository);
        let url: Uri = url.parse().map_err(|_| bad(format!("{url:?} is not an address")))?;
        let mut response = self.call(&url)?;
        // A token can also run out between two layers.
        let challenge =
            response.headers().get("WWW-Authenticate").and_then(|value| value.to_str().ok());
        // A host that we were redirected to must not get to ask for the credentials.
        let is_own = is_same_origin(response.get_uri(), &url);
        if let Some(challenge) = challenge.filter(|_| is_own && response.status() == 401) {
            self.authorization = self.authorize(challenge)?;
            response = self.call(&url)?;
        }
        self.body(response)
    }

    /// The agent follows redirects without the token, since its `SameHost` would send it to any port.
    /// So a request that fails after a redirect within the registry is made again there, with it.
    fn call(&self, url: &Uri) -> io::Result<Response<Body>> {
        let mut asked = url.clone();
        for _ in 0..MOST_REDIRECTS {
            let mut request =
                self.agent.get(&asked).header("Accept", manifest::DOCUMENT_TYPES.join(", "));
            if let Some(value) = &self.authorization {
                request = request.header("Authorization", value);
            }
            let response = request.call().map_err(|cause| {
                io::Error::other(format!("{} did not answer: {cause}", self.host))
            })?;
            let reached = response.get_uri();
            let lost_token = self.authorization.is_some() && *reached != asked;
            if response.status() == 200 || !lost_token || !is_same_origin(reached, url) {
                return Ok(response);
            }
            asked = reached.clone();
        }
        Err(io::Error::other(format!("{} redirects too often", self.host)))
    }

    fn authorize(&self, challenge: &str) -> io::Result<Option<String>> {
        let credentials = credentials::find(&self.host)?;
        let (scheme, parameters) = challenge.split_once(' ').unwrap_or((challenge, ""));
        let basic = match &credentials {
            Some(Credentials::Basic(encoded)) => Some(format!("Basic {encoded}")),
            _ => None,
        };
        if !scheme.eq_ignore_ascii_case("bearer") {
            return Ok(basic);
        }
        let parameter =
            |name| Some(parameters.split_once(&format!("{name}=\""))?.1.split_once('"')?.0);
        let realm =
            parameter("realm").filter(|realm| realm.starts_with("https://") || is_loopback(realm));
        let realm =
            realm.ok_or_else(|| bad("the registry names no HTTPS address to get a token from"))?;
        let scope = format!("repository:{}:pull", self.repository);
        let asked = [("service", parameter("service").unwrap_or("")), ("scope", &scope)];
        let response = match &credentials {
            Some(Credentials::Token(token)) => {
                let grant = [
                    ("grant_type", "refresh_token"),
                    ("client_id", "plimsoll"),
                    ("refresh_token", token),
                ];
                self.agent.post(realm).send_form(asked.into_iter().chain(grant))
            }
            _ => basic
                .iter()
                .fold(self.agent.get(realm).query_pairs(asked), |r, value| {
                    r.header("Authorization", value)
                })
                .call(),
        };
        let response = response
            .map_err(|cause| io::Error::other(format!("{realm:?} did not answer: {cause}")))?;
        let Granted { token, access_token } =
            manifest::parse(&manifest::read(self.body(response)?)?)?;
        Ok(token.or(access_token).map(|token| format!("Bearer {token}")))
    }

    fn body(&self, response: Response<Body>) -> io::Result<Box<dyn Read>> {
        let (host, status) = (&self.host, response.status());
        match status.as_u16() {
            200 => Ok(Box::new(response.into_body().into_reader())),
            401 | 403 => Err(bad(format!(
                "{host} denies access: check the name, or run `docker login {host}`"
            ))),
            404 => Err(bad(format!("{host} has no such image: check the name and the tag"))),
            _ => Err(io::Error::other(format!("{host} answered {status}: try again later"))),
        }
    }
}

impl Source for Registry {
    fn manifest(&mut self, name: &str) -> io::Result<Box<dyn Read>> {
        self.get("manifests", name)
    }

    fn blob(&mut self, name: &str) -> io::Result<Box<dyn Read>> {
        self.get("blobs", name)
    }
}

fn is_same_origin(one: &Uri, other: &Uri) -> bool {
    let origin = |url: &Uri| {
        let usual = if url.scheme_str() == Some("https") { 443 } else { 80 };
        (url.scheme().cloned(), url.host().map(str::to_lowercase), url.port_u16().unwrap_or(usual))
    };
    origin(one) == origin(other)
}

fn is_loopback(url: &str) -> bool {
    let is_local = |host: &str| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    url.parse::<Uri>().is_ok_and(|url| url.host().is_some_and(is_local))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// It serves only those with the token, and redirects `here` to itself and `away` to `other`.
    fn serve(other: String) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                let answer = match head.split(' ').nth(1) {
                    _ if !head.contains("Bearer t") => "401 No".into(),
                    Some("/v2/r/blobs/here") => "307 Go\r\nLocation: /blob".into(),
                    Some("/v2/r/blobs/away") => format!("307 Go\r\nLocation: http://{other}/blob"),
                    _ => "200 OK".into(),
                };
                let rest = "Content-Length: 0\r\nConnection: close\r\n\r\n";
                stream.write_all(format!("HTTP/1.1 {answer}\r\n{rest}").as_bytes()).unwrap();
            }
        });
        address
    }

    #[test]
    fn the_token_follows_a_redirect_only_within_its_origin() {
        let mut registry = Registry {
            agent: Agent::config_builder().http_status_as_error(false).proxy(None).build().into(),
            scheme: "http",
            host: serve(serve(String::new())),
            repository: "r".into(),
            authorization: Some("Bearer t".into()),
        };
        assert!(registry.blob("here").is_ok());
        assert!(registry.blob("away").is_err_and(|cause| cause.to_string().contains("denies")));
        let is_own = |url| is_same_origin(&Uri::from_static("https://a"), &Uri::from_static(url));
        assert!(is_own("https://A:443/b") && !is_own("http://a:443/b"));
    }
}
