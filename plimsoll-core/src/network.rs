//! The way out of a sandbox: connections are tunnelled to a gateway in the host.

use std::hash::{Hash, Hasher};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use crate::internal::{Gateway, RequestLog, SandboxAudit, SandboxGateway, lock, run_blocking};
use crate::sandbox::Instance;
use crate::{Error, ErrorKind, Result};

/// Not 127.0.0.1, which clients may be told to reach through the gateway, and not an ephemeral port.
pub(crate) const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 2), 61080);

/// Each is kept and logged, so their number must have an end.
const MOST_REQUESTS: usize = 10_000;

/// What code may reach. Get one from the `plimsoll-egress` crate. Only its clones are equal to it.
#[derive(Clone, Debug)]
pub struct Network(pub(crate) Arc<dyn Gateway>);

/// One request that code made of its [`Network`]. The code chose the texts, so show them as text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NetworkRequest {
    /// Whether it was let through.
    pub allowed: bool,
    /// Its HTTP method. `CONNECT` opens a tunnel, as for HTTPS, whose content the host does not see.
    pub method: String,
    /// The host and port that it named, or for a service, the path without its query.
    pub target: String,
    /// The service that it called.
    pub service: Option<String>,
    /// Why it was denied.
    pub reason: Option<String>,
}

/// The requests of one sandbox.
#[derive(Default)]
pub(crate) struct Traffic {
    case: Option<Arc<dyn SandboxAudit>>,
    /// With how many of them a result has had.
    requests: Mutex<(Vec<NetworkRequest>, usize)>,
}

impl Network {
    /// Serves the sandbox's connections. Dropping the future ends them all.
    pub(crate) fn serve(
        &self,
        instance: Arc<dyn Instance>,
        traffic: Arc<Traffic>,
    ) -> impl Future<Output = ()> + use<> {
        let gate: Arc<dyn SandboxGateway> =
            self.0.clone().open(ADDRESS, traffic, Some(Arc::downgrade(&instance)));
        async move {
            let mut connections = JoinSet::new();
            while let Some(tunnel) = instance.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(gate.clone().serve(tunnel));
            }
        }
    }
}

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

impl Traffic {
    pub(crate) fn new(case: Option<Arc<dyn SandboxAudit>>) -> Arc<Traffic> {
        Arc::new(Traffic { case, requests: Mutex::default() })
    }

    /// Where the share of a command that starts now begins: it also gets what no result has had.
    pub(crate) fn mark(&self) -> usize {
        let mut held = lock(&self.requests);
        let all = held.0.len();
        std::mem::replace(&mut held.1, all)
    }

    pub(crate) fn since(&self, mark: usize) -> Vec<NetworkRequest> {
        let mut held = lock(&self.requests);
        held.1 = held.0.len();
        held.0[mark..].to_vec()
    }
}

#[async_trait::async_trait]
impl RequestLog for Traffic {
    async fn note(&self, mut request: NetworkRequest) -> Result<()> {
        let spent = || format!("the sandbox has made {MOST_REQUESTS} requests, and gets no more");
        let deny = |request: &mut NetworkRequest, why| {
            (request.allowed, request.reason) = (false, Some(why))
        };
        let index = {
            let requests = &mut lock(&self.requests).0;
            match requests.len() {
                ..MOST_REQUESTS => {}
                MOST_REQUESTS => deny(&mut request, spent()),
                _ => return Err(Error::new(ErrorKind::NotAllowed, spent())),
            }
            requests.push(request.clone());
            requests.len() - 1
        };
        if let Some(case) = self.case.clone() {
            let logged = run_blocking(move || case.requested(&request)).await;
            logged
                .inspect_err(|error| deny(&mut lock(&self.requests).0[index], error.to_string()))?;
        }
        if index < MOST_REQUESTS { Ok(()) } else { Err(Error::new(ErrorKind::NotAllowed, spent())) }
    }
}
