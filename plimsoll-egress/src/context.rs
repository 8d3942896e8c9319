//! The state that a request is served with: its sandbox's, its connection's and its own.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex};

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{Either, Full};
use hyper::body::Bytes;
use hyper::header::{self, HeaderMap};
use hyper::{Response, StatusCode, Version};
use plimsoll_core::NetworkRequest;
use plimsoll_core::backend::Tunnel;
use plimsoll_core::internal::{Loopback, RequestLog, lock};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::dns::Resolver;
use crate::rules::allow_list::Destination;
use crate::rules::egress::Egress;

/// Headers that apply to one connection, and that a proxy must not forward.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// A sandbox gets 256 connections. Those beyond this many are closed after their reply, so that idle
/// ones cannot keep a new one waiting.
const MAX_KEPT_ALIVE: usize = 192;
/// How many bodies of the largest size a sandbox may have in the host's memory, each way.
const MAX_LARGE_BODIES: usize = 4;
/// The most bytes of one body that the host holds in memory.
pub(crate) const MAX_BUFFERED: usize = 16 << 20;

pub(crate) type Reply = Response<Either<Full<Bytes>, UnsyncBoxBody<Bytes, io::Error>>>;

/// What all connections of one sandbox's gateway share.
pub(crate) struct GatewayState {
    pub(crate) egress: Arc<Egress>,
    /// The address at which the code reaches this gateway.
    pub(crate) own: Destination,
    sandbox: Option<Arc<dyn Loopback>>,
    pub(crate) log: Arc<dyn RequestLog>,
    pub(crate) resolver: Resolver,
    /// What each name resolved to, once those addresses were found usable. It stops DNS rebinding.
    pub(crate) pinned_addresses: Mutex<HashMap<Destination, Vec<SocketAddr>>>,
    /// How many calls each service has had, in the order of `egress.services`.
    pub(crate) calls: Vec<AtomicU32>,
    /// One permit for each byte of the requests that wait to be sent to a service.
    pub(crate) request_bytes: Arc<Semaphore>,
    /// One permit for each reply that has a large buffer.
    pub(crate) large_replies: Arc<Semaphore>,
    /// One permit for each connection that may be kept alive.
    pub(crate) kept_alive: Semaphore,
}

/// One request, with its entry in the log.
pub(crate) struct RequestContext<'a> {
    pub(crate) gateway: &'a GatewayState,
    pub(crate) tasks: &'a ConnectionTasks,
    pub(crate) entry: NetworkRequest,
    /// The HTTP version of the code's request.
    pub(crate) version: Version,
}

/// Why a request gets no answer from upstream.
pub(crate) enum RequestError {
    /// It breaks a rule. The code gets this status and reason.
    Denied(StatusCode, String),
    /// It was allowed, and that is in the log. Nothing of it was sent, so it is safe to try again.
    NotSent(String),
    /// It was allowed, and may have been acted on.
    Failed(String),
}

/// The tasks of one connection. They end with it, and so with the sandbox.
#[derive(Default)]
pub(crate) struct ConnectionTasks(Mutex<JoinSet<()>>);

impl GatewayState {
    pub(crate) fn new(
        egress: Arc<Egress>,
        address: SocketAddrV4,
        log: Arc<dyn RequestLog>,
        sandbox: Option<Arc<dyn Loopback>>,
    ) -> GatewayState {
        let own = SocketAddr::from(address).into();
        let calls = egress.services.iter().map(|_| 0.into()).collect();
        GatewayState {
            egress,
            own,
            sandbox,
            log,
            pinned_addresses: Mutex::default(),
            calls,
            resolver: Resolver::of_system(),
            request_bytes: Semaphore::new(MAX_LARGE_BODIES * MAX_BUFFERED).into(),
            large_replies: Semaphore::new(MAX_LARGE_BODIES).into(),
            kept_alive: Semaphore::new(MAX_KEPT_ALIVE),
        }
    }

    /// A connection to the code's own server, if `destination` is one. The gateway is not.
    pub(crate) async fn own_server(&self, destination: &Destination) -> Option<Box<dyn Tunnel>> {
        let sandbox = self.sandbox.as_ref().filter(|_| *destination != self.own)?;
        for ip in destination.host.in_the_sandbox() {
            if let Some(stream) = sandbox.connect(SocketAddr::new(ip, destination.port)).await {
                return Some(stream);
            }
        }
        None
    }
}

impl RequestContext<'_> {
    /// Logs the request as allowed. Nothing may be sent before this has succeeded.
    pub(crate) async fn allow(&self) -> Result<(), RequestError> {
        let mut entry = self.entry.clone();
        entry.allowed = true;
        // The cause may name the host's paths, so the code is not told it.
        let unlogged =
            |_| RequestError::Failed("the request cannot be logged, or is one too many".into());
        self.gateway.log.note(entry).await.map_err(unlogged)
    }
}

impl ConnectionTasks {
    pub(crate) fn run(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = lock(&self.0);
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task);
    }

    /// Waits for the tasks that are still running, such as a tunnel.
    pub(crate) async fn join(&self) {
        let mut tasks = std::mem::take(&mut *lock(&self.0));
        while tasks.join_next().await.is_some() {}
    }
}

pub(crate) fn denied(why: impl Into<String>) -> RequestError {
    RequestError::Denied(StatusCode::FORBIDDEN, why.into())
}

pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().flat_map(|value| value.to_str());
    let listed: Vec<_> =
        listed.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
