//! Relays a request, or a tunnel, to an allowed host.

use std::net::SocketAddr;

use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::{Method, Request, Response, Uri, Version, header};
use hyper_util::rt::TokioIo;
use plimsoll_core::internal::{clip, lock};

use crate::gate::{Reply, Stop, Visit, denied, strip_hop_by_hop};
use crate::rule::Destination;
use crate::{address, upstream};

pub(crate) async fn relay(
    visit: &mut Visit<'_>,
    mut request: Request<Incoming>,
) -> Result<Reply, Stop> {
    let (uri, is_tunnel) = (request.uri().clone(), request.method() == Method::CONNECT);
    let destination = Destination::of(&uri, (!is_tunnel).then_some(80));
    visit.entry.target = destination
        .as_ref()
        .map_or_else(|| clip(uri.host().unwrap_or(""), 200), ToString::to_string);
    let destination = destination.filter(|_| is_tunnel || uri.scheme_str() == Some("http"));
    let destination =
        destination.ok_or_else(|| denied("the proxy takes an http URL, or CONNECT HOST:PORT"))?;
    // Before it is resolved, since a name can carry data out.
    if !visit.gate.egress.allows(&destination) {
        return Err(denied(format!("{destination} is not on the allow-list (--allow-host)")));
    }
    // For the same reason it is logged and counted first.
    visit.allow().await?;
    let addresses = locate(visit, &destination).await?;
    let unreachable = |cause| Stop::Failed(format!("{destination} did not answer: {cause}"));
    let mut stream = upstream::connect(&addresses).await.map_err(|cause| {
        lock(&visit.gate.pins).remove(&destination);
        unreachable(cause)
    })?;

    if is_tunnel {
        let upgraded = hyper::upgrade::on(request);
        visit.errands.run(async move {
            if let Ok(inside) = upgraded.await {
                // However it ends, both ends see that.
                let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(inside), &mut stream).await;
            }
        });
        return Ok(Response::new(Either::Left(Full::default())));
    }
    let is_chunked = request.headers().contains_key(header::TRANSFER_ENCODING);
    strip_hop_by_hop(request.headers_mut());
    if is_chunked {
        // Unless told, the client would take a GET to have no body.
        request
            .headers_mut()
            .insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    *request.version_mut() = Version::HTTP_11;
    // Otherwise the code could name another site on the same address.
    let host = uri.authority().and_then(|authority| authority.as_str().parse().ok());
    request
        .headers_mut()
        .insert(header::HOST, host.ok_or_else(|| Stop::Failed("the host cannot be named".into()))?);
    *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let mut reply =
        upstream::exchange(stream, request, visit.errands).await.map_err(unreachable)?;
    strip_hop_by_hop(reply.headers_mut());
    *reply.version_mut() = Version::HTTP_11;
    Ok(reply.map(Either::Right))
}

/// A name is resolved once for a sandbox, and again only if its addresses stop answering.
async fn locate(visit: &Visit<'_>, destination: &Destination) -> Result<Vec<SocketAddr>, Stop> {
    if let Some(pinned) = lock(&visit.gate.pins).get(destination) {
        return Ok(pinned.clone());
    }
    let found = upstream::resolve(destination).await;
    let found = found.map_err(|_| denied(format!("the name of {destination} does not resolve")))?;
    match address::usable(&visit.gate.egress, &found) {
        usable if usable.is_empty() => Err(denied(format!(
            "{destination} resolves to a loopback, private or link-local address, which must be listed too"
        ))),
        usable => Ok(lock(&visit.gate.pins).entry(destination.clone()).or_insert(usable).clone()),
    }
}
