use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::backend::Instance;
use crate::error::{Error, ErrorKind, Result};
use crate::hooks::SandboxAudit;
use crate::isolation::Control;
use crate::launch::check_control;
use crate::os::run_blocking;
use crate::request::{Tunnel, validate_port};
use crate::session::expiry::{BusyGuard, IdleClock};

/// A server that was told to listen on `localhost` may have chosen either.
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// A TCP connection to a server in a sandbox, to read and write as any Tokio stream.
///
/// Shutting it down ends only the writing side. While it is open, its session is not idle.
pub struct Connection {
    tunnel: Box<dyn Tunnel>,
    port: u16,
    _busy: BusyGuard,
}

/// Opens connections to one sandbox, without keeping it alive.
#[derive(Clone)]
pub(crate) struct Connector {
    pub(crate) instance: Weak<dyn Instance>,
    pub(crate) clock: IdleClock,
    pub(crate) has_gateway: bool,
    pub(crate) audit: Option<Arc<dyn SandboxAudit>>,
}

impl Connector {
    /// Fails if no connection to `port` could ever be made.
    pub(crate) fn check(&self, port: u16) -> Result<Arc<dyn Instance>> {
        validate_port(port, self.has_gateway)?;
        let closed = || Error::new(ErrorKind::Closed, "the session is closed: open a new one");
        let instance = self.instance.upgrade().filter(|_| !self.clock.is_closed());
        let instance = instance.ok_or_else(|| closed().nothing_ran())?;
        check_control(&Control::PORTS, instance.boundary())?;
        Ok(instance)
    }

    /// A job or a published port can outlast its class or its acceptance.
    pub(crate) async fn ask_policy(&self) -> Result<()> {
        let Some(audit) = self.audit.clone() else { return Ok(()) };
        run_blocking(move || audit.recheck()).await.map_err(Error::nothing_ran)
    }

    pub(crate) async fn connect(&self, port: u16) -> Result<Connection> {
        let (busy, instance) = (self.clock.busy()?, self.check(port)?);
        self.ask_policy().await?;
        for address in LOOPBACK {
            if let Some(tunnel) = instance.connect((address, port).into()).await {
                return Ok(Connection { tunnel, port, _busy: busy });
            }
        }
        let why = format!(
            "nothing listens on port {port} in the sandbox: start the server, and wait for its port"
        );
        let refused = Error::new(ErrorKind::ConnectionRefused, why).nothing_ran();
        Err(refused.with_source(io::ErrorKind::ConnectionRefused.into()))
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tunnel).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tunnel).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tunnel).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tunnel).poll_shutdown(context)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("port", &self.port).finish_non_exhaustive()
    }
}
