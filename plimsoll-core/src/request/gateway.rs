//! What `plimsoll-egress` gives core, and is given.

use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

use super::network_request::NetworkRequest;
use crate::error::Result;

/// A connection from inside a sandbox.
pub trait Tunnel: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Tunnel for T {}

/// The gateway of one sandbox.
#[async_trait]
pub trait SandboxGateway: Send + Sync {
    /// Serves one connection to its end.
    async fn serve(self: Arc<Self>, tunnel: Box<dyn Tunnel>);
}

/// Where requests are noted.
#[async_trait]
pub trait RequestLog: Send + Sync {
    /// Call it before a request is let through. After an error, it must not be.
    async fn note(&self, request: NetworkRequest) -> Result<()>;
}

/// A sandbox's own loopback interface.
#[async_trait]
pub trait Loopback: Send + Sync {
    /// A connection to a server of the code's, if one listens there and the sandbox is still open.
    async fn connect(&self, address: SocketAddr) -> Option<Box<dyn Tunnel>>;
}
