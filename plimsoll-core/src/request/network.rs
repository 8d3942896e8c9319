//! The way out of a sandbox: connections are tunnelled to a gateway in the host.

use std::any::Any;
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use super::gateway::{Loopback, RequestLog, SandboxGateway};

/// Not 127.0.0.1, which clients may be told to reach through the gateway, and not an ephemeral port.
pub(crate) const GATEWAY_ADDRESS: SocketAddrV4 =
    SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 2), 61080);

/// What code may reach. Get one from the `plimsoll-egress` crate. Only its clones are equal to it.
#[derive(Clone, Debug)]
pub struct Network(pub(crate) Arc<dyn Gateway>);

impl PartialEq for Network {
    fn eq(&self, other: &Network) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Network {}

impl Hash for Network {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).cast::<()>().hash(state);
    }
}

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
        sandbox: Option<Arc<dyn Loopback>>,
    ) -> Arc<dyn SandboxGateway>;
}
