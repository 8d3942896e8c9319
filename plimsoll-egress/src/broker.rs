//! Calls a service for the code, with a secret that the code never sees.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use plimsoll_core::backend::Tunnel;
use plimsoll_core::internal::clip;
use tokio::sync::OwnedSemaphorePermit;

use crate::gate::{Errands, Reply, Stop, Visit, denied, strip_hop_by_hop};
use crate::path::Path;
use crate::{Service, upstream};

const LONGEST_BODY: usize = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(300);

/// Headers by which a server could take another method or path, or send a reply in unreadable parts.
const OVERRIDES: [&str; 10] = [
    "accept-charset",
    "forwarded",
    "if-range",
    "range",
    "request-range",
    "x-forwarded",
    "x-http-method",
    "x-method",
    "x-original",
    "x-rewrite",
];

/// A reply keeps its room until the code has been sent all of it.
struct Held {
    body: Bytes,
    _room: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

pub(crate) async fn call(visit: &mut Visit<'_>, request: Request<Incoming>) -> Result<Reply, Stop> {
    let (gate, (mut head, body)) = (visit.gate, request.into_parts());
    let whole = head.uri.path().trim_start_matches('/');
    let (name, raw) = whole.split_at(whole.find('/').unwrap_or(whole.len()));
    let Some(index) = gate.egress.services.iter().position(|service| service.name == name) else {
        visit.entry.target = clip(head.uri.path(), 200);
        return Err(Stop::Denied(StatusCode::NOT_FOUND, "no service has this URL".into()));
    };
    let (service, path) = (&gate.egress.services[index], Path::normalise(raw));
    visit.entry.service = Some(service.name.clone());
    visit.entry.target = clip(&path.as_ref().map_or(raw.into(), Path::encoded), 200);
    let path = path.map_err(denied)?;
    if !service
        .allowed
        .iter()
        .any(|(method, pattern)| *method == head.method && path.matches(pattern))
    {
        return Err(denied(format!("the service {name} does not allow this method on this path")));
    }
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut keys = query.split(['?', '&', ';']).filter_map(|pair| pair.split('=').next());
    if keys.any(|key| percent_decode_str(key).decode_utf8_lossy().eq_ignore_ascii_case("_method")) {
        return Err(denied("`_method` in the query could stand for another method"));
    }
    let target = format!("{}{}", service.base, path.encoded());
    let target = format!("{}{query}", if target.is_empty() { "/" } else { &target });
    head.uri = target.parse().map_err(|_| denied("the URL is too long"))?;

    let room = gate.replies.clone().acquire_owned().await.ok();
    let body = Limited::new(body, LONGEST_BODY).collect().await;
    let too_long = |_| {
        Stop::Denied(StatusCode::PAYLOAD_TOO_LARGE, "the body broke off, or is over 16 MiB".into())
    };
    let body = Full::new(body.map_err(too_long)?.to_bytes());
    let spend = |made: u32| (made < service.max_calls).then(|| made + 1);
    if gate.calls[index].fetch_update(Relaxed, Relaxed, spend).is_err() {
        let why = format!("the budget of {} calls to this service is spent", service.max_calls);
        return Err(Stop::Denied(StatusCode::TOO_MANY_REQUESTS, why));
    }
    visit.allow().await?;

    dress(&mut head.headers, service);
    head.version = hyper::Version::HTTP_11;
    let fetched = tokio::time::timeout(
        PATIENCE,
        fetch(service, Request::from_parts(head, body), visit.errands),
    );
    let fetched = fetched.await.map_err(io::Error::from).flatten();
    let reply =
        fetched.map_err(|cause| Stop::Failed(format!("the service did not answer: {cause}")))?;
    let (own, reply) =
        (service.clone(), reply.map(|body| Bytes::from_owner(Held { body, _room: room })));
    let screened = tokio::task::spawn_blocking(move || screen(&own, reply)).await;
    let why = match screened.unwrap_or(Err("could not be checked")) {
        Ok(reply) => return Ok(reply),
        Err(why) => format!("the call was made, and its reply is withheld: it {why}"),
    };
    Err(Stop::Denied(StatusCode::BAD_GATEWAY, why))
}

fn dress(headers: &mut HeaderMap, service: &Service) {
    strip_hop_by_hop(headers);
    // Some servers read `_` as `-`.
    let is_ours = |name: &str| {
        let name = name.replace('_', "-");
        OVERRIDES.iter().any(|start| name.starts_with(start))
            || service.secrets.iter().any(|(own, ..)| *own == *name)
    };
    let removed: Vec<_> = headers.keys().filter(|name| is_ours(name.as_str())).cloned().collect();
    removed.into_iter().for_each(|name| drop(headers.remove(name)));
    headers.insert(header::HOST, service.authority.clone());
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for (name, value, _) in &service.secrets {
        headers.insert(name, value.clone());
    }
}

/// A redirect is a reply like any other: it is never followed.
async fn fetch(
    service: &Service,
    request: Request<Full<Bytes>>,
    errands: &Errands,
) -> io::Result<Response<Bytes>> {
    let stream = upstream::connect(&upstream::resolve(&service.destination).await?).await?;
    let stream: Box<dyn Tunnel> = match service.trust.clone() {
        Some(trust) => trust.secure(&service.destination.host, stream).await?,
        None => Box::new(stream),
    };
    let (head, body) = upstream::exchange(stream, request, errands).await?.into_parts();
    let body = Limited::new(body, LONGEST_BODY).collect().await;
    let body = body.map_err(|_| io::Error::other("its reply broke off, or is over 16 MiB"))?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

/// Builds a new reply, so that a reason phrase or a trailer carries nothing in.
fn screen(service: &Service, reply: Response<Bytes>) -> Result<Reply, &'static str> {
    let (mut head, body) = reply.into_parts();
    let codings = [(header::CONTENT_ENCODING, "identity"), (header::TRANSFER_ENCODING, "chunked")];
    let is_plain = |(name, plain): &(_, &str)| {
        head.headers
            .get_all(name)
            .iter()
            .all(|value| value.as_bytes().eq_ignore_ascii_case(plain.as_bytes()))
    };
    if !service.secrets.is_empty() && !codings.iter().all(is_plain) {
        return Err("is compressed, so it cannot be checked for the secret");
    }
    let headers = head.headers.iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
    if headers
        .chain([&body[..]])
        .any(|text| service.secrets.iter().any(|(.., echoes)| echoes.are_in(text)))
    {
        return Err("has the secret in it");
    }
    strip_hop_by_hop(&mut head.headers);
    // A cookie can be a credential of its own.
    head.headers.remove(header::SET_COOKIE);
    let mut screened = Response::new(Either::Left(Full::new(body)));
    (*screened.status_mut(), *screened.headers_mut()) = (head.status, head.headers);
    Ok(screened)
}
