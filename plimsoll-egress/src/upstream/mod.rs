//! The host's own connections.

pub(crate) mod happy_eyeballs;

use std::io;

use http_body_util::Empty;
use hyper::body::{Body, Bytes, Incoming};
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use plimsoll_core::backend::Tunnel;
use tokio::time::timeout;

use crate::context::{ConnectionTasks, GatewayState, RequestContext};
use crate::rules::host_proxy::Proxy;

use crate::rules::allow_list::Destination;
use crate::rules::trust::{HANDSHAKE_TIMEOUT, Trust};

/// For a destination that the host chose, so its addresses are not checked.
pub(crate) async fn connect(
    gateway: &GatewayState,
    destination: &Destination,
) -> io::Result<Box<dyn Tunnel>> {
    Ok(Box::new(happy_eyeballs::connect(&gateway.resolver.resolve(destination).await?).await?))
}

pub(crate) async fn connect_to_proxy(
    gateway: &GatewayState,
    proxy: &Proxy,
) -> io::Result<Box<dyn Tunnel>> {
    let stream = match connect(gateway, &proxy.destination).await {
        Ok(stream) if proxy.is_tls => {
            Trust::of_system().secure(&proxy.destination.host, stream).await
        }
        other => other,
    };
    stream.map_err(|cause| io::Error::other(format!("cannot reach the host's proxy: {cause}")))
}

/// A stream to `destination`, which the proxy opens.
pub(crate) async fn tunnel_through(
    context: &RequestContext<'_>,
    proxy: &Proxy,
    destination: &Destination,
) -> io::Result<Box<dyn Tunnel>> {
    let target = destination.to_string();
    let mut request = Request::connect(&target).header(header::HOST, &target);
    if let Some(login) = &proxy.login {
        request = request.header(header::PROXY_AUTHORIZATION, login);
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let stream = connect_to_proxy(context.gateway, proxy).await?;
    let reply = timeout(HANDSHAKE_TIMEOUT, exchange(stream, request, context.tasks)).await??;
    if !reply.status().is_success() {
        return Err(proxy_refusal(reply.status()));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(reply).await.map_err(io::Error::other)?)))
}

/// Only the status is passed on, since the proxy's own words could quote its login.
pub(crate) fn proxy_refusal(status: StatusCode) -> io::Error {
    io::Error::other(format!("the host's proxy answered {status}"))
}

/// One request, on a connection of its own.
pub(crate) async fn exchange<B>(
    stream: impl Tunnel + 'static,
    request: Request<B>,
    tasks: &ConnectionTasks,
) -> io::Result<Response<Incoming>>
where
    B: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
{
    let opened = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await;
    let (mut sender, connection) = opened.map_err(io::Error::other)?;
    // If the connection fails, so does the request or its body, which reports the error.
    tasks.run(async { drop(connection.with_upgrades().await) });
    sender.send_request(request).await.map_err(io::Error::other)
}
