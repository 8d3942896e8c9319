//! Serves a sandbox's connections to its gateway, and keeps the requests that they made.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;
use tokio::task::JoinSet;

use crate::backend::Instance;
use crate::error::{Error, ErrorKind, Result};
use crate::hooks::SandboxAudit;
use crate::os::{lock, run_blocking};
use crate::request::{GATEWAY_ADDRESS, Loopback, Network, NetworkRequest, RequestLog, Tunnel};

/// Each is kept and logged, so their number must have an end.
const MAX_REQUESTS: usize = 10_000;

/// The requests of one sandbox.
pub(crate) struct RequestHistory {
    audit: Option<Arc<dyn SandboxAudit>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    requests: Vec<NetworkRequest>,
    /// How many of them have been handed to a command or a result.
    claimed: usize,
}

struct OwnLoopback(Weak<dyn Instance>);

/// Serves the sandbox's connections. Dropping the future ends them all.
pub(crate) fn serve_gateway(
    network: &Network,
    instance: Arc<dyn Instance>,
    history: Arc<RequestHistory>,
) -> impl Future<Output = ()> + use<> {
    let loopback = Arc::new(OwnLoopback(Arc::downgrade(&instance)));
    let gateway = network.0.clone().open(GATEWAY_ADDRESS, history, Some(loopback));
    async move {
        let mut connections = JoinSet::new();
        while let Some(tunnel) = instance.accept().await {
            while connections.try_join_next().is_some() {}
            connections.spawn(gateway.clone().serve(tunnel));
        }
    }
}

impl RequestHistory {
    pub(crate) fn new(audit: Option<Arc<dyn SandboxAudit>>) -> Arc<RequestHistory> {
        Arc::new(RequestHistory { audit, state: Mutex::default() })
    }

    /// The first request of a command that starts now. It also gets those that no result has had.
    pub(crate) fn first_unclaimed(&self) -> usize {
        let mut state = lock(&self.state);
        let all = state.requests.len();
        std::mem::replace(&mut state.claimed, all)
    }

    pub(crate) fn since(&self, first: usize) -> Vec<NetworkRequest> {
        let mut state = lock(&self.state);
        state.claimed = state.requests.len();
        state.requests[first..].to_vec()
    }
}

#[async_trait]
impl RequestLog for RequestHistory {
    async fn note(&self, mut request: NetworkRequest) -> Result<()> {
        let spent = || format!("the sandbox has made {MAX_REQUESTS} requests, and gets no more");
        let index = {
            let requests = &mut lock(&self.state).requests;
            match requests.len() {
                ..MAX_REQUESTS => {}
                MAX_REQUESTS => deny(&mut request, spent()),
                _ => return Err(Error::new(ErrorKind::NotAllowed, spent())),
            }
            requests.push(request.clone());
            requests.len() - 1
        };
        if let Some(audit) = self.audit.clone()
            && let Err(error) = run_blocking(move || audit.requested(&request)).await
        {
            deny(&mut lock(&self.state).requests[index], error.to_string());
            return Err(error);
        }
        if index < MAX_REQUESTS { Ok(()) } else { Err(Error::new(ErrorKind::NotAllowed, spent())) }
    }
}

#[async_trait]
impl Loopback for OwnLoopback {
    async fn connect(&self, address: SocketAddr) -> Option<Box<dyn Tunnel>> {
        self.0.upgrade()?.connect(address).await
    }
}

fn deny(request: &mut NetworkRequest, why: String) {
    request.allowed = false;
    request.reason = Some(why);
}
