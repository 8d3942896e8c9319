//! What `plimsoll-egress` gives core, and is given.

use std::any::Any;
use std::fmt::Debug;
use std::net::SocketAddrV4;
use std::sync::{Arc, Weak};

use async_trait::async_trait;

use crate::backend::{Instance, Tunnel};
use crate::{Network, NetworkRequest, Result};

/// The rules of a [`Network`].
pub trait Gateway: Any + Debug + Send + Sync {
    /// The variables that lead programs to it, at this address of their sandbox.
    fn variables(&self, address: SocketAddrV4) -> Vec<(String, String)>;

    /// These rules, tightened by those that a request asked for. The error names what they lack.
    fn narrowed(&self, asked: &dyn Gateway) -> std::result::Result<Network, String>;

    /// Starts on one sandbox. Requests for the code's own servers are led back into `sandbox`.
    fn open(
        self: Arc<Self>,
        address: SocketAddrV4,
        log: Arc<dyn RequestLog>,
        sandbox: Option<Weak<dyn Instance>>,
    ) -> Arc<dyn SandboxGateway>;
}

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
