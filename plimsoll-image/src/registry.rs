//! The pulling side of the OCI distribution protocol.

use std::cell::RefCell;
use std::io::{self, Cursor, Read};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use http_auth::{ChallengeParser, ChallengeRef};
use oci_spec::distribution::Reference;
use serde::Deserialize;
use ureq::http::{HeaderMap, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, ResponseExt};

use crate::credentials::{self, Credentials};
use crate::digest::Digest;
use crate::error::invalid_data;
use crate::manifest::{self, Document};
use crate::retry::{self, Backoff, DOWNLOAD_TIMEOUT, Failure};

const MAX_REDIRECTS: usize = 10;

/// One repository of one registry. Its clones share one token.
#[derive(Clone)]
pub(crate) struct Registry {
    agent: Agent,
    scheme: &'static str,
    host: String,
    repository: String,
    state: Rc<RefCell<State>>,
}

#[derive(Default)]
struct State {
    authorization: Option<String>,
    /// What went wrong with logging in. A public image needs no login, so only a refusal reports it.
    login_problem: Option<String>,
    has_answered: bool,
}

#[derive(Deserialize)]
struct TokenResponse {
    token: Option<String>,
    access_token: Option<String>,
}

impl Registry {
    /// Also returns the index or the manifest that the reference stands for.
    pub(crate) fn find(reference: &str) -> io::Result<(Registry, Document)> {
        let reference: Reference = reference
            .parse()
            .map_err(|cause| invalid_data(format!("{cause}: give one such as python:3.12-slim")))?;
        let host = reference.resolve_registry().to_owned();
        let minute = Some(Duration::from_secs(60));
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .user_agent(concat!("plimsoll/", env!("CARGO_PKG_VERSION")))
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .timeout_connect(minute)
            .timeout_recv_response(minute)
            .timeout_per_read(minute)
            .timeout_recv_body(Some(DOWNLOAD_TIMEOUT));
        let local = is_loopback(&format!("https://{host}"));
        config = if local { config.proxy(None) } else { config.https_only(true) };
        let agent = Agent::from(config.build());
        let repository = reference.repository().to_owned();
        let scheme = if local && agent.get(format!("https://{host}/v2/")).call().is_err() {
            "http"
        } else {
            "https"
        };
        let registry = Registry { agent, scheme, host, repository, state: Rc::default() };

        let wanted = reference.digest().or(reference.tag()).unwrap_or("latest");
        let bytes = manifest::read(registry.document("manifests", wanted)?)?;
        if let Some(digest) = reference.digest() {
            Digest::parse(digest)?.verify(&Digest::of(&bytes))?;
        }
        Ok((registry, manifest::parse(&bytes)?))
    }

    /// Makes one attempt at the content from byte `offset` on, and logs in if that is asked for.
    pub(crate) fn get(
        &self,
        kind: &str,
        name: &str,
        offset: u64,
    ) -> Result<Response<Body>, Failure> {
        let url = format!("{}://{}/v2/{}/{kind}/{name}", self.scheme, self.host, self.repository);
        let url: Uri =
            url.parse().map_err(|_| invalid_data(format!("{url:?} is not an address")))?;
        let response = self.call(&url, offset)?;
        // A host that we were redirected to must not get to ask for the credentials.
        if response.status() != 401 || !is_same_origin(response.get_uri(), &url) {
            return Ok(response);
        }
        // A token can also run out between two layers.
        let authorization = self.authorize(response.headers())?;
        self.state.borrow_mut().authorization = authorization;
        self.call(&url, offset)
    }

    /// A document is small, and a tag can move between two attempts, so each attempt reads all of it.
    pub(crate) fn document(&self, kind: &str, name: &str) -> io::Result<Box<dyn Read>> {
        let mut backoff = Backoff::default();
        loop {
            match self.get(kind, name, 0).and_then(|response| self.read_document(response)) {
                Ok(bytes) => return Ok(Box::new(Cursor::new(bytes))),
                Err(failure) => backoff.wait(failure)?,
            }
        }
    }

    fn read_document(&self, response: Response<Body>) -> Result<Vec<u8>, Failure> {
        manifest::read(self.body(response)?).map_err(|cause| match cause.kind() {
            io::ErrorKind::InvalidData => Failure::Permanent(cause),
            _ => self.cut(cause),
        })
    }

    /// The agent follows redirects without the token, since its `SameHost` would send it to any port.
    /// So a request that fails after a redirect within the registry is made again there, with it.
    fn call(&self, url: &Uri, offset: u64) -> Result<Response<Body>, Failure> {
        let authorization = self.state.borrow().authorization.clone();
        let mut asked = url.clone();
        for _ in 0..MAX_REDIRECTS {
            let mut request =
                self.agent.get(&asked).header("Accept", manifest::DOCUMENT_TYPES.join(", "));
            if let Some(value) = &authorization {
                request = request.header("Authorization", value);
            }
            if offset > 0 {
                request = request.header("Range", format!("bytes={offset}-"));
            }
            let response = request.call().map_err(|cause| self.unanswered(&self.host, cause))?;
            self.state.borrow_mut().has_answered = true;
            let reached = response.get_uri();
            let lost_token = authorization.is_some() && *reached != asked;
            if response.status().is_success() || !lost_token || !is_same_origin(reached, url) {
                return Ok(response);
            }
            asked = reached.clone();
        }
        Err(io::Error::other(format!("{} redirects too often", self.host)).into())
    }

    fn authorize(&self, headers: &HeaderMap) -> Result<Option<String>, Failure> {
        let credentials::Found { credentials, problem } = credentials::find(&self.host)?;
        self.state.borrow_mut().login_problem = problem;
        let basic = match &credentials {
            Some(Credentials::Basic(encoded)) => Some(format!("Basic {encoded}")),
            _ => None,
        };
        let Some(challenge) = self.bearer_challenge(headers) else { return Ok(basic) };
        let parameter = |wanted| {
            let found = challenge.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
            found.map(|(_, value)| value.to_unescaped())
        };
        let realm =
            parameter("realm").filter(|realm| realm.starts_with("https://") || is_loopback(realm));
        let realm = realm.ok_or_else(|| {
            invalid_data("the registry names no HTTPS address to get a token from")
        })?;
        let scope = format!("repository:{}:pull", self.repository);
        let service = parameter("service").unwrap_or_default();
        let asked = [("service", service.as_str()), ("scope", &scope)];
        let response = match &credentials {
            Some(Credentials::Token(token)) => {
                let grant = [
                    ("grant_type", "refresh_token"),
                    ("client_id", "plimsoll"),
                    ("refresh_token", token),
                ];
                self.agent.post(&realm).send_form(asked.into_iter().chain(grant))
            }
            _ => {
                let mut request = self.agent.get(&realm).query_pairs(asked);
                if let Some(value) = &basic {
                    request = request.header("Authorization", value);
                }
                request.call()
            }
        };
        let response = response.map_err(|cause| self.unanswered(&format!("{realm:?}"), cause))?;
        let TokenResponse { token, access_token } =
            manifest::parse(&self.read_document(response)?)?;
        Ok(token.or(access_token).map(|token| format!("Bearer {token}")))
    }

    /// A response can have several `WWW-Authenticate` headers, and each can hold several challenges.
    fn bearer_challenge<'a>(&self, headers: &'a HeaderMap) -> Option<ChallengeRef<'a>> {
        let values = headers.get_all("WWW-Authenticate").iter().flat_map(|value| value.to_str());
        for parsed in values.flat_map(ChallengeParser::new) {
            match parsed {
                Ok(found) if found.scheme.eq_ignore_ascii_case("bearer") => return Some(found),
                Ok(_) => {}
                Err(cause) => {
                    let problem = format!("its WWW-Authenticate header is malformed: {cause}");
                    self.state.borrow_mut().login_problem.get_or_insert(problem);
                }
            }
        }
        None
    }

    pub(crate) fn body(&self, response: Response<Body>) -> Result<Box<dyn Read>, Failure> {
        let host = &self.host;
        let status = response.status();
        let refusal = match status.as_u16() {
            200 | 206 => return Ok(Box::new(response.into_body().into_reader())),
            401 | 403 => {
                format!("{host} denies access: check the name, or run `docker login {host}`")
            }
            404 => format!("{host} has no such image: check the name and the tag"),
            408 | 429 | 500 | 502..=504 => {
                return Err(Failure::Transient {
                    cause: io::Error::other(format!("{host} answered {status}")),
                    retry_after: retry::retry_after(response.headers(), SystemTime::now()),
                });
            }
            _ => {
                let why = format!("{host} answered {status}: try again later");
                return Err(io::Error::other(why).into());
            }
        };
        Err(Failure::Permanent(match &self.state.borrow().login_problem {
            Some(problem) => invalid_data(format!("{refusal}. Also, {problem}")),
            None => invalid_data(refusal),
        }))
    }

    /// The failure of an answer that broke off.
    pub(crate) fn cut(&self, cause: io::Error) -> Failure {
        Failure::transient(io::Error::other(format!("{}'s answer broke off: {cause}", self.host)))
    }

    /// A registry that has never been reached is most likely misspelled, so that fails at once.
    fn unanswered(&self, who: &str, cause: ureq::Error) -> Failure {
        use io::ErrorKind::{
            BrokenPipe, ConnectionAborted, ConnectionReset, InvalidData, UnexpectedEof,
        };
        use ureq::Error::{ConnectionFailed, HostNotFound, Io, Timeout};
        let has_answered = self.state.borrow().has_answered;
        let is_transient = match &cause {
            Io(cause) => match cause.kind() {
                BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof => true,
                // This is how a bad certificate is reported.
                InvalidData => false,
                _ => has_answered,
            },
            ConnectionFailed | HostNotFound | Timeout(_) => has_answered,
            _ => false,
        };
        let cause = io::Error::other(format!("{who} did not answer: {cause}"));
        if is_transient { Failure::transient(cause) } else { Failure::Permanent(cause) }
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
    use crate::manifest::Source;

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
            state: Rc::default(),
        };
        registry.state.borrow_mut().authorization = Some("Bearer t".into());
        assert!(registry.blob("here").is_ok());
        assert!(registry.blob("away").is_err_and(|cause| cause.to_string().contains("denies")));
        let is_own = |url| is_same_origin(&Uri::from_static("https://a"), &Uri::from_static(url));
        assert!(is_own("https://A:443/b") && !is_own("http://a:443/b"));
    }
}
