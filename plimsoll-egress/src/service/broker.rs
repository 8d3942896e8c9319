//! Calls a service for the code, with a secret that the code never sees.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Request, StatusCode};
use percent_encoding::percent_decode_str;
use plimsoll_core::backend::Tunnel;
use plimsoll_core::internal::clip;
use tokio::time::timeout;

use crate::context::{MAX_BUFFERED, Reply, RequestContext, RequestError, denied, strip_hop_by_hop};
use crate::rules::path::Path;
use crate::rules::service::Service;
use crate::service::reply::{self, PermitBytes};
use crate::upstream;

/// How long a service may take to send its reply's headers.
const CALL_TIMEOUT: Duration = Duration::from_secs(300);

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

pub(crate) async fn call(
    context: &mut RequestContext<'_>,
    request: Request<Incoming>,
) -> Result<Reply, RequestError> {
    let gateway = context.gateway;
    let (mut head, body) = request.into_parts();
    let whole = head.uri.path().trim_start_matches('/');
    let (name, raw) = whole.split_at(whole.find('/').unwrap_or(whole.len()));
    let Some(index) = gateway.egress.services.iter().position(|service| service.name == name)
    else {
        context.entry.target = clip(head.uri.path(), 200);
        return Err(RequestError::Denied(StatusCode::NOT_FOUND, "no service has this URL".into()));
    };
    let service = &gateway.egress.services[index];
    let path = Path::normalise(raw);
    context.entry.service = Some(service.name.clone());
    context.entry.target = clip(&path.as_ref().map_or(raw.into(), Path::encoded), 200);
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

    let body = read_body(context, body).await?;
    let spend = |made: u32| (made < service.max_calls).then(|| made + 1);
    if gateway.calls[index].fetch_update(Relaxed, Relaxed, spend).is_err() {
        let why = format!("the budget of {} calls to this service is spent", service.max_calls);
        return Err(RequestError::Denied(StatusCode::TOO_MANY_REQUESTS, why));
    }
    context.allow().await?;

    rewrite_headers(&mut head.headers, service);
    head.version = hyper::Version::HTTP_11;
    let stream = open(context, service).await;
    let stream = stream
        .map_err(|cause| RequestError::NotSent(format!("the service did not answer: {cause}")))?;
    // A redirect is a reply like any other: it is never followed.
    let sent = upstream::exchange(stream, Request::from_parts(head, body), context.tasks);
    let reply = timeout(CALL_TIMEOUT, sent).await.map_err(io::Error::from).flatten();
    let reply = reply.map_err(|cause| {
        RequestError::Failed(format!("the call was made, and the service did not answer: {cause}"))
    })?;
    if !service.secrets.is_empty() && !is_plain(reply.headers()) {
        return Err(reply::withheld("is compressed, so it cannot be checked for the secret"));
    }
    let secrets = service.secrets.iter().map(|secret| secret.scanner.clone()).collect();
    let mut reply = reply::filter_secrets(context, reply, secrets).await?;
    // A cookie can be a credential of its own.
    reply.headers_mut().remove(header::SET_COOKIE);
    Ok(reply)
}

/// Reads the code's body whole, within the bytes that the sandbox may have waiting to be sent.
async fn read_body(
    context: &RequestContext<'_>,
    body: Incoming,
) -> Result<Full<Bytes>, RequestError> {
    let max_bytes = body.size_hint().exact().unwrap_or(u64::MAX).min(MAX_BUFFERED as u64);
    let mut permit =
        context.gateway.request_bytes.clone().acquire_many_owned(max_bytes as u32).await.ok();
    let body = Limited::new(body, MAX_BUFFERED).collect().await.map_err(|_| {
        RequestError::Denied(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the body broke off, or is over 16 MiB".into(),
        )
    })?;
    let bytes = Vec::from(body.to_bytes());
    let needed = permit.as_mut().and_then(|permit| permit.split(bytes.len()));
    Ok(Full::new(Bytes::from_owner(PermitBytes { bytes, _permit: needed })))
}

/// Removes the headers that could bypass the service's rules, and adds its secrets.
fn rewrite_headers(headers: &mut HeaderMap, service: &Service) {
    strip_hop_by_hop(headers);
    // Some servers read `_` as `-`.
    let is_ours = |name: &str| {
        let name = name.replace('_', "-");
        OVERRIDES.iter().any(|start| name.starts_with(start))
            || service.secrets.iter().any(|secret| secret.name == *name)
    };
    let removed: Vec<_> = headers.keys().filter(|name| is_ours(name.as_str())).cloned().collect();
    for name in removed {
        headers.remove(name);
    }
    headers.insert(header::HOST, service.authority.clone());
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    for secret in &service.secrets {
        headers.insert(&secret.name, secret.value.clone());
    }
}

async fn open(context: &RequestContext<'_>, service: &Service) -> io::Result<Box<dyn Tunnel>> {
    let destination = &service.destination;
    let stream = match context.gateway.egress.proxy_for(destination, false) {
        Some(proxy) => upstream::tunnel_through(context, proxy, destination).await?,
        None => upstream::connect(context.gateway, destination).await?,
    };
    match service.trust.clone() {
        Some(trust) => trust.secure(&destination.host, stream).await,
        None => Ok(stream),
    }
}

fn is_plain(headers: &HeaderMap) -> bool {
    let codings = [(header::CONTENT_ENCODING, "identity"), (header::TRANSFER_ENCODING, "chunked")];
    codings.iter().all(|(name, plain)| {
        let mut values = headers.get_all(name).iter();
        values.all(|value| value.as_bytes().eq_ignore_ascii_case(plain.as_bytes()))
    })
}
