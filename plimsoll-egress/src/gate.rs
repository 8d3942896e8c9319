//! The gateway of one sandbox: an HTTP server that is a proxy, and the services' local URL.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{SocketAddr, SocketAddrV4};
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, StatusCode, Version};
use hyper_util::rt::{TokioIo, TokioTimer};
use plimsoll_core::NetworkRequest;
use plimsoll_core::backend::{Instance, Tunnel, async_trait};
use plimsoll_core::internal::{RequestLog, SandboxGateway, clip, lock};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::dns::Resolver;
use crate::reply::MAX_HELD;
use crate::rule::Destination;
use crate::{Egress, broker, proxy};

/// They are about one connection, and are not passed on to the next.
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

const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
/// A sandbox gets 256 connections. Those beyond this many are closed after their reply, so that idle
/// ones cannot keep a new one waiting.
const MAX_KEPT_ALIVE: usize = 192;
/// How many bodies of the largest size a sandbox may have in the host's memory, each way.
const MAX_LARGE_BODIES: usize = 4;

pub(crate) type Reply = Response<Either<Full<Bytes>, UnsyncBoxBody<Bytes, io::Error>>>;

pub(crate) struct OpenGate {
    pub(crate) egress: Arc<Egress>,
    own: Destination,
    sandbox: Option<Weak<dyn Instance>>,
    pub(crate) log: Arc<dyn RequestLog>,
    pub(crate) resolver: Resolver,
    /// What each name resolved to, if that passed the check.
    pub(crate) pins: Mutex<HashMap<Destination, Vec<SocketAddr>>>,
    /// For each service.
    pub(crate) calls: Vec<AtomicU32>,
    /// One permit for each byte of the requests that wait to be sent to a service.
    pub(crate) request_bytes: Arc<Semaphore>,
    /// One permit for each reply of which much is held.
    pub(crate) large_replies: Arc<Semaphore>,
    /// One permit for each connection that may be kept alive.
    kept_alive: Semaphore,
}

/// One request, with its entry in the log.
pub(crate) struct Visit<'a> {
    pub(crate) gate: &'a OpenGate,
    pub(crate) errands: &'a Errands,
    pub(crate) entry: NetworkRequest,
    /// The one that the code speaks.
    pub(crate) version: Version,
}

/// Why a request gets no answer from upstream.
pub(crate) enum Stop {
    Denied(StatusCode, String),
    /// It was allowed, and that is in the log. Nothing of it was sent, so it is safe to try again.
    Unsent(String),
    /// It was allowed, and may have been acted on.
    Failed(String),
}

/// The tasks of one connection. They end with it, and so with the sandbox.
#[derive(Default)]
pub(crate) struct Errands(Mutex<JoinSet<()>>);

impl OpenGate {
    pub(crate) fn new(
        egress: Arc<Egress>,
        address: SocketAddrV4,
        log: Arc<dyn RequestLog>,
        sandbox: Option<Weak<dyn Instance>>,
    ) -> OpenGate {
        let (own, calls) =
            (SocketAddr::from(address).into(), egress.services.iter().map(|_| 0.into()).collect());
        OpenGate {
            egress,
            own,
            sandbox,
            log,
            pins: Mutex::default(),
            calls,
            resolver: Resolver::of_system(),
            request_bytes: Semaphore::new(MAX_LARGE_BODIES * MAX_HELD).into(),
            large_replies: Semaphore::new(MAX_LARGE_BODIES).into(),
            kept_alive: Semaphore::new(MAX_KEPT_ALIVE),
        }
    }

    /// A connection to the code's own server, if `destination` is one. The gateway is not.
    pub(crate) async fn own_server(&self, destination: &Destination) -> Option<Box<dyn Tunnel>> {
        let sandbox = self.sandbox.as_ref().filter(|_| *destination != self.own)?.upgrade()?;
        for ip in destination.host.in_the_sandbox() {
            if let Some(stream) = sandbox.connect(SocketAddr::new(ip, destination.port)).await {
                return Some(stream);
            }
        }
        None
    }

    async fn answer(&self, request: Request<Incoming>, errands: &Errands) -> Reply {
        let (entry, version) = (NetworkRequest::default(), request.version());
        let mut visit = Visit { gate: self, errands, entry, version };
        visit.entry.method = clip(request.method().as_str(), 20);
        let is_local = request.uri().authority().is_none()
            || request.method() != Method::CONNECT
                && Destination::of(request.uri(), None).as_ref() == Some(&self.own);
        let mut codings = request.headers().get_all(header::TRANSFER_ENCODING).iter();
        let is_plain = codings.all(|coding| coding.as_bytes().eq_ignore_ascii_case(b"chunked"));
        let outcome = match is_local {
            _ if !is_plain => Err(Stop::Denied(
                StatusCode::NOT_IMPLEMENTED,
                "the only transfer coding is chunked".into(),
            )),
            true => broker::call(&mut visit, request).await,
            false => proxy::relay(&mut visit, request).await,
        };
        let may_retry = matches!(outcome, Err(Stop::Unsent(_)));
        let (status, why) = match outcome {
            Ok(reply) => return reply,
            Err(Stop::Unsent(why) | Stop::Failed(why)) => (StatusCode::BAD_GATEWAY, why),
            Err(Stop::Denied(status, why)) => {
                visit.entry.reason = Some(why.clone());
                // It is denied either way.
                let _ = self.log.note(visit.entry).await;
                (status, why)
            }
        };
        let mut reply = Response::new(Either::Left(format!("plimsoll: {why}\n").into()));
        *reply.status_mut() = status;
        reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        if !may_retry {
            // The SDKs of OpenAI and Anthropic repeat a POST after a 429 or a 502, unless told this.
            reply.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        }
        // Of a refused tunnel, most clients show only the status line.
        hyper::ext::ReasonPhrase::try_from(why)
            .into_iter()
            .for_each(|why| drop(reply.extensions_mut().insert(why)));
        reply
    }
}

#[async_trait]
impl SandboxGateway for OpenGate {
    async fn serve(self: Arc<Self>, tunnel: Box<dyn Tunnel>) {
        let mut tunnel = BufReader::new(tunnel);
        let Ok(Ok(start)) = tokio::time::timeout(HEAD_TIMEOUT, tunnel.fill_buf()).await else {
            return;
        };
        // BusyBox's wget shuts down its sending side after asking for an https URL. Any other client
        // that does so has left, and its request is given up.
        let target = start.split(|byte| *byte == b' ').nth(1);
        let may_half_close = target.is_some_and(|target| target.starts_with(b"https://"));
        let errands = Errands::default();
        let keep_alive = self.kept_alive.try_acquire();
        let answer = hyper::service::service_fn(|request| async {
            let is_connect = Request::method(&request) == Method::CONNECT;
            let mut reply = self.answer(request, &errands).await;
            let is_tunnel = is_connect && reply.status().is_success();
            if keep_alive.is_err() && !is_tunnel {
                reply.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(reply)
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        server
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .half_close(may_half_close)
            .max_buf_size(128 << 10);
        if server.serve_connection(TokioIo::new(tunnel), answer).with_upgrades().await.is_ok() {
            let mut left = std::mem::take(&mut *lock(&errands.0));
            while left.join_next().await.is_some() {}
        }
    }
}

impl Visit<'_> {
    /// Logs it as allowed. Nothing may be sent before this has succeeded.
    pub(crate) async fn allow(&self) -> Result<(), Stop> {
        let mut entry = self.entry.clone();
        entry.allowed = true;
        // The cause may name the host's paths, so the code is not told it.
        let unlogged = |_| Stop::Failed("the request cannot be logged, or is one too many".into());
        self.gate.log.note(entry).await.map_err(unlogged)
    }
}

impl Errands {
    pub(crate) fn run(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = lock(&self.0);
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task);
    }
}

pub(crate) fn denied(why: impl Into<String>) -> Stop {
    Stop::Denied(StatusCode::FORBIDDEN, why.into())
}

pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().flat_map(|value| value.to_str());
    let listed: Vec<_> =
        listed.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect();
    for name in listed.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
