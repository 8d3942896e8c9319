//! The host's own connections.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use plimsoll_core::backend::Tunnel;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use crate::gate::Errands;
use crate::rule::{Destination, Host};

const PATIENCE: Duration = Duration::from_secs(10);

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
        stream: TcpStream,
    ) -> io::Result<Box<dyn Tunnel>> {
        let config = tokio::task::spawn_blocking(move || {
            self.config.get_or_init(|| self.configure()).clone()
        });
        let name = match host {
            Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
            Host::Address(address) => (*address).into(),
        };
        Ok(Box::new(
            TlsConnector::from(config.await?.map_err(io::Error::other)?)
                .connect(name, stream)
                .await?,
        ))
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

pub(crate) async fn resolve(destination: &Destination) -> io::Result<Vec<SocketAddr>> {
    match &destination.host {
        Host::Address(address) => Ok(vec![SocketAddr::new(*address, destination.port)]),
        Host::Name(name) => {
            Ok(timeout(PATIENCE, tokio::net::lookup_host((&**name, destination.port)))
                .await??
                .collect())
        }
    }
}

/// Takes addresses and never a name, so what was checked is what is reached.
pub(crate) async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut failure = io::ErrorKind::AddrNotAvailable.into();
    for address in addresses.iter().take(8) {
        match timeout(PATIENCE, TcpStream::connect(address))
            .await
            .map_err(io::Error::from)
            .flatten()
        {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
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
    errands.run(async { drop(connection.await) });
    sender.send_request(request).await.map_err(io::Error::other)
}
