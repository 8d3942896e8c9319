//! The host's own connections.

use std::io;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use http_body_util::Empty;
use hyper::body::{Body, Bytes, Incoming};
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use plimsoll_core::backend::Tunnel;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use crate::gate::{Errands, OpenGate, Visit};
use crate::host_proxy::Proxy;
use crate::race;
use crate::rule::{Destination, Host};

/// For TLS, and for a proxy's answer to `CONNECT`.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);

/// Whose certificates a service may show. The system's are read when first needed.
#[derive(Default)]
pub(crate) struct Trust {
    own: Option<RootCertStore>,
    config: OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
}

impl Trust {
    pub(crate) fn of_system() -> Arc<Trust> {
        static SYSTEM: LazyLock<Arc<Trust>> = LazyLock::new(Arc::default);
        SYSTEM.clone()
    }

    pub(crate) fn of_roots(roots: Vec<CertificateDer<'_>>) -> Option<Arc<Trust>> {
        let mut own = RootCertStore::empty();
        roots.into_iter().try_for_each(|root| own.add(root)).ok()?;
        (!own.is_empty()).then(|| Arc::new(Trust { own: Some(own), config: OnceLock::new() }))
    }

    pub(crate) async fn secure(
        self: Arc<Self>,
        host: &Host,
        stream: Box<dyn Tunnel>,
    ) -> io::Result<Box<dyn Tunnel>> {
        let config = tokio::task::spawn_blocking(move || {
            self.config.get_or_init(|| self.configure()).clone()
        });
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            Host::Address(address) => (*address).into(),
        };
        let connector = TlsConnector::from(config.await?.map_err(io::Error::other)?);
        Ok(Box::new(timeout(HANDSHAKE_TIMEOUT, connector.connect(name, stream)).await??))
    }

    fn configure(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        // Named here, so that the caller's own choice of a default is neither needed nor made.
        let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let builder = match (builder.with_safe_default_protocol_versions()?, &self.own) {
            (builder, Some(own)) => builder.with_root_certificates(own.clone()),
            (builder, None) => builder.with_platform_verifier()?,
        };
        Ok(builder.with_no_client_auth().into())
    }
}

/// For a destination that the host chose, so its addresses are not checked.
pub(crate) async fn connect(
    gate: &OpenGate,
    destination: &Destination,
) -> io::Result<Box<dyn Tunnel>> {
    Ok(Box::new(race::connect(&gate.resolver.resolve(destination).await?).await?))
}

pub(crate) async fn connect_to_proxy(
    gate: &OpenGate,
    proxy: &Proxy,
) -> io::Result<Box<dyn Tunnel>> {
    let stream = match connect(gate, &proxy.destination).await {
        Ok(stream) if proxy.is_tls => {
            Trust::of_system().secure(&proxy.destination.host, stream).await
        }
        other => other,
    };
    stream.map_err(|cause| io::Error::other(format!("cannot reach the host's proxy: {cause}")))
}

/// A stream to `destination`, which the proxy opens.
pub(crate) async fn tunnel_through(
    visit: &Visit<'_>,
    proxy: &Proxy,
    destination: &Destination,
) -> io::Result<Box<dyn Tunnel>> {
    let target = destination.to_string();
    let mut request = Request::connect(&target).header(header::HOST, &target);
    if let Some(login) = &proxy.login {
        request = request.header(header::PROXY_AUTHORIZATION, login);
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let stream = connect_to_proxy(visit.gate, proxy).await?;
    let reply = timeout(HANDSHAKE_TIMEOUT, exchange(stream, request, visit.errands)).await??;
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
    errands: &Errands,
) -> io::Result<Response<Incoming>>
where
    B: Body<Data: Send, Error: Into<Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
{
    let opened = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await;
    let (mut sender, connection) = opened.map_err(io::Error::other)?;
    // Its failure is the request's or the body's too.
    errands.run(async { drop(connection.with_upgrades().await) });
    sender.send_request(request).await.map_err(io::Error::other)
}
