//! The certificate authorities that the host trusts, and the TLS handshake that checks them.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use plimsoll_core::backend::Tunnel;
use plimsoll_core::internal::PerProcess;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use crate::rules::allow_list::Host;

/// For TLS, and for a proxy's answer to `CONNECT`.
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);

/// Whose certificates a service may show. The system's are read when first needed.
#[derive(Default)]
pub(crate) struct Trust {
    own: Option<RootCertStore>,
    config: OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
}

impl Trust {
    pub(crate) fn of_system() -> Arc<Trust> {
        static SYSTEM: PerProcess<Arc<Trust>> = PerProcess::new(Arc::default);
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
