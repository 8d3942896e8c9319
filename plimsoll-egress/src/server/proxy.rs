//! Relays a request, or a tunnel, to an allowed host.

use std::io;
use std::net::SocketAddr;

use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::{Method, Request, Response, StatusCode, Uri, Version, header};
use hyper_util::rt::TokioIo;
use plimsoll_core::Setting;
use plimsoll_core::backend::Tunnel;
use plimsoll_core::internal::{clip, lock};

use crate::context::{Reply, RequestContext, RequestError, denied, strip_hop_by_hop};
use crate::dns::LookupError;
use crate::rules::address;
use crate::rules::allow_list::Destination;
use crate::rules::host_proxy::Proxy;
use crate::rules::secret::SecretScanner;
use crate::rules::trust::Trust;
use crate::service::reply;
use crate::upstream::{self, happy_eyeballs};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Tunnel,
    Http,
    /// An `https` URL with no `CONNECT`, as BusyBox's wget sends. The host speaks TLS for the client.
    Https,
}

pub(crate) async fn relay(
    context: &mut RequestContext<'_>,
    request: Request<Incoming>,
) -> Result<Reply, RequestError> {
    let uri = request.uri();
    let (kind, default_port) = match uri.scheme_str() {
        _ if request.method() == Method::CONNECT => (Some(Kind::Tunnel), None),
        Some("http") => (Some(Kind::Http), Some(80)),
        Some("https") => (Some(Kind::Https), Some(443)),
        _ => (None, Some(80)),
    };
    let destination = Destination::of(uri, default_port);
    context.entry.target = destination
        .as_ref()
        .map_or_else(|| clip(uri.host().unwrap_or(""), 200), ToString::to_string);
    let (Some(kind), Some(destination)) = (kind, destination) else {
        return Err(denied("the proxy takes an http or https URL, or CONNECT HOST:PORT"));
    };
    // The allow-list is checked before the name is resolved, since a DNS query can carry data out.
    if !context.gateway.egress.allows(&destination) {
        // Such a request stays in the sandbox, so it is not logged.
        return match (context.gateway.own_server(&destination).await, kind) {
            (Some(stream), Kind::Tunnel) => Ok(splice(context, request, stream)),
            (Some(stream), Kind::Http) => forward(context, request, stream, None).await,
            (Some(_), Kind::Https) => Err(denied(
                "the host does not speak TLS to the sandbox's own server: unset http_proxy for this client",
            )),
            (None, _) => {
                context.entry.unlisted = true;
                Err(unlisted(&destination))
            }
        };
    }
    let proxy = context.gateway.egress.proxy_for(&destination, kind == Kind::Http);
    let next_hop = proxy.filter(|_| kind == Kind::Http);
    if next_hop.is_some() && request.method() == Method::TRACE {
        return Err(denied("TRACE would show what is sent to the host's proxy"));
    }
    // The request is logged and counted before its name is resolved, too.
    context.allow().await?;
    let stream = open(context, &destination, kind, proxy).await?;
    match kind {
        Kind::Tunnel => Ok(splice(context, request, stream)),
        Kind::Http | Kind::Https => forward(context, request, stream, next_hop).await,
    }
}

fn unlisted(destination: &Destination) -> RequestError {
    if destination.host.in_the_sandbox().is_empty() {
        return denied(format!("{destination} is not on the allow-list ({})", Setting::ALLOW_HOST));
    }
    denied(format!(
        "none of the sandbox's own servers listens on {destination}, and the host's port of that \
         number is not on the allow-list"
    ))
}

/// For plain HTTP through a proxy, the stream ends at that proxy. Many allow `CONNECT` only to port 443.
async fn open(
    context: &RequestContext<'_>,
    destination: &Destination,
    kind: Kind,
    proxy: Option<&Proxy>,
) -> Result<Box<dyn Tunnel>, RequestError> {
    let gateway = context.gateway;
    let addresses = resolve_usable(context, destination, proxy.is_some()).await?;
    let stream: io::Result<Box<dyn Tunnel>> = match proxy {
        Some(proxy) if kind == Kind::Http => upstream::connect_to_proxy(gateway, proxy).await,
        Some(proxy) => upstream::tunnel_through(context, proxy, destination).await,
        None => happy_eyeballs::connect(&addresses).await.map(|stream| Box::new(stream) as _),
    };
    let stream = stream.map_err(|cause| {
        lock(&gateway.pinned_addresses).remove(destination);
        unreachable(destination, cause)
    })?;
    if kind != Kind::Https {
        return Ok(stream);
    }
    let secured = Trust::of_system().secure(&destination.host, stream).await;
    secured.map_err(|cause| unreachable(destination, cause))
}

fn unreachable(destination: &Destination, cause: io::Error) -> RequestError {
    RequestError::NotSent(format!("{destination} did not answer: {cause}"))
}

/// A name is resolved once for a sandbox, and again only if its addresses stop answering.
async fn resolve_usable(
    context: &RequestContext<'_>,
    destination: &Destination,
    is_proxied: bool,
) -> Result<Vec<SocketAddr>, RequestError> {
    // A name that was left to the proxy has no addresses, and plain HTTP may take another route.
    let pinned = lock(&context.gateway.pinned_addresses).get(destination).cloned();
    let found = match pinned.filter(|pinned| is_proxied || !pinned.is_empty()) {
        Some(pinned) => Ok(pinned),
        None => context.gateway.resolver.resolve(destination).await,
    };
    let found = match found {
        Ok(found) => found,
        // Behind a proxy, a host often cannot resolve outside names at all.
        Err(LookupError::NoAnswer) if is_proxied => Vec::new(),
        Err(LookupError::NoAnswer) => {
            return Err(denied(format!("the name of {destination} does not resolve")));
        }
        Err(busy @ LookupError::Busy) => return Err(unreachable(destination, busy.into())),
    };
    let usable = address::usable(&context.gateway.egress, &found);
    // A proxy picks among the addresses itself, so all of them must be usable.
    if usable.len() < if is_proxied { found.len() } else { 1 } {
        return Err(denied(format!(
            "{destination} resolves to a loopback, private or link-local address, which must be listed too, as 127.0.0.1 is for localhost"
        )));
    }
    lock(&context.gateway.pinned_addresses).insert(destination.clone(), found);
    Ok(usable)
}

fn splice(
    context: &RequestContext<'_>,
    request: Request<Incoming>,
    mut stream: Box<dyn Tunnel>,
) -> Reply {
    let upgraded = hyper::upgrade::on(request);
    context.tasks.run(async move {
        if let Ok(inside) = upgraded.await {
            // However it ends, both ends see that.
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(inside), &mut stream).await;
        }
    });
    Response::new(Either::Left(Full::default()))
}

/// `proxy` is the other end of `stream`, if that is not the destination.
async fn forward(
    context: &RequestContext<'_>,
    mut request: Request<Incoming>,
    stream: Box<dyn Tunnel>,
    proxy: Option<&Proxy>,
) -> Result<Reply, RequestError> {
    let uri = request.uri().clone();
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
    request.headers_mut().insert(
        header::HOST,
        host.ok_or_else(|| RequestError::NotSent("the host cannot be named".into()))?,
    );
    if proxy.is_none() {
        *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    }
    let login = proxy.and_then(|proxy| proxy.login.as_ref());
    if let Some(login) = login {
        request.headers_mut().insert(header::PROXY_AUTHORIZATION, login.clone());
    }

    let failed =
        |cause| RequestError::Failed(format!("{} did not answer: {cause}", context.entry.target));
    let mut reply = upstream::exchange(stream, request, context.tasks).await.map_err(failed)?;
    if proxy.is_some() && reply.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        return Err(failed(upstream::proxy_refusal(reply.status())));
    }
    // A proxy's error page can quote the request that it got.
    if let Some(login) = login.filter(|_| reply.status().as_u16() >= 400) {
        let secret = login.as_bytes().strip_prefix(b"Basic ").unwrap_or(login.as_bytes());
        return reply::filter_secrets(context, reply, vec![SecretScanner::of(secret)]).await;
    }
    strip_hop_by_hop(reply.headers_mut());
    *reply.version_mut() = Version::HTTP_11;
    Ok(reply.map(|body| Either::Right(body.map_err(io::Error::other).boxed_unsync())))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use plimsoll_core::NetworkRequest;
    use plimsoll_core::backend::async_trait;
    use plimsoll_core::internal::RequestLog;
    use tokio::sync::Semaphore;

    use super::*;
    use crate::context::{ConnectionTasks, GatewayState};
    use crate::dns::Resolver;
    use crate::rules::egress::Egress;

    struct NoLog;

    #[async_trait]
    impl RequestLog for NoLog {
        async fn note(&self, _: NetworkRequest) -> plimsoll_core::Result<()> {
            Ok(())
        }
    }

    /// The resolver is a stand-in, and nothing is connected to.
    #[tokio::test]
    async fn a_proxy_gets_no_name_that_the_host_knows_to_be_private() {
        static SLOTS: Semaphore = Semaphore::const_new(1);
        let address = "127.0.0.2:1".parse().unwrap();
        let mut gateway = GatewayState::new(Egress::new().into(), address, Arc::new(NoLog), None);
        gateway.resolver = Resolver::new(&SLOTS, |name, port| {
            let (public, private) = (([1, 1, 1, 1], port).into(), ([10, 0, 0, 1], port).into());
            match name {
                "public.invalid" => Ok(vec![public]),
                "private.invalid" => Ok(vec![private]),
                "both.invalid" => Ok(vec![public, private]),
                _ => Err(io::ErrorKind::NotFound.into()),
            }
        });
        let (tasks, entry) = (ConnectionTasks::default(), NetworkRequest::default());
        let context =
            RequestContext { gateway: &gateway, tasks: &tasks, entry, version: Version::HTTP_11 };
        // Each name is asked for by both routes, so that what one pins cannot serve the other wrongly.
        for (name, is_proxied, is_usable) in [
            ("public.invalid", true, true),
            ("public.invalid", false, true),
            ("private.invalid", true, false),
            ("private.invalid", false, false),
            ("both.invalid", false, true),
            ("both.invalid", true, false),
            ("unknown.invalid", true, true),
            ("unknown.invalid", false, false),
        ] {
            let destination = Destination::of(&name.parse().unwrap(), Some(443)).unwrap();
            let located = resolve_usable(&context, &destination, is_proxied).await;
            assert_eq!(located.is_ok(), is_usable, "{name} {is_proxied}");
        }
    }
}
