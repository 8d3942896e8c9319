//! Serves one connection from the sandbox, and hands each request to the proxy or to the broker.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Either;
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use plimsoll_core::NetworkRequest;
use plimsoll_core::backend::{Tunnel, async_trait};
use plimsoll_core::internal::{SandboxGateway, clip};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::context::{ConnectionTasks, GatewayState, Reply, RequestContext, RequestError};
use crate::rules::allow_list::Destination;
use crate::server::proxy;
use crate::service::broker;

const HEAD_TIMEOUT: Duration = Duration::from_secs(60);

#[async_trait]
impl SandboxGateway for GatewayState {
    async fn serve(self: Arc<Self>, tunnel: Box<dyn Tunnel>) {
        let mut tunnel = BufReader::new(tunnel);
        let Ok(Ok(start)) = tokio::time::timeout(HEAD_TIMEOUT, tunnel.fill_buf()).await else {
            return;
        };
        // BusyBox's wget shuts down its sending side after asking for an https URL. Any other client
        // that does so has left, and its request is given up.
        let target = start.split(|byte| *byte == b' ').nth(1);
        let may_half_close = target.is_some_and(|target| target.starts_with(b"https://"));
        let tasks = ConnectionTasks::default();
        let keep_alive = self.kept_alive.try_acquire();
        let answer = hyper::service::service_fn(|request| async {
            let is_connect = Request::method(&request) == Method::CONNECT;
            let mut reply = self.answer(request, &tasks).await;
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
            tasks.join().await;
        }
    }
}

impl GatewayState {
    async fn answer(&self, request: Request<Incoming>, tasks: &ConnectionTasks) -> Reply {
        let mut context = RequestContext {
            gateway: self,
            tasks,
            entry: NetworkRequest::default(),
            version: request.version(),
        };
        context.entry.method = clip(request.method().as_str(), 20);
        let is_local = request.uri().authority().is_none()
            || request.method() != Method::CONNECT
                && Destination::of(request.uri(), None).as_ref() == Some(&self.own);
        let mut codings = request.headers().get_all(header::TRANSFER_ENCODING).iter();
        let is_plain = codings.all(|coding| coding.as_bytes().eq_ignore_ascii_case(b"chunked"));
        let outcome = if !is_plain {
            Err(RequestError::Denied(
                StatusCode::NOT_IMPLEMENTED,
                "the only transfer coding is chunked".into(),
            ))
        } else if is_local {
            broker::call(&mut context, request).await
        } else {
            proxy::relay(&mut context, request).await
        };
        let may_retry = matches!(outcome, Err(RequestError::NotSent(_)));
        let (status, why) = match outcome {
            Ok(reply) => return reply,
            Err(RequestError::NotSent(why) | RequestError::Failed(why)) => {
                (StatusCode::BAD_GATEWAY, why)
            }
            Err(RequestError::Denied(status, why)) => {
                context.entry.reason = Some(why.clone());
                // The request is denied whether or not the log can be written.
                let _ = self.log.note(context.entry).await;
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
        if let Ok(phrase) = ReasonPhrase::try_from(why) {
            reply.extensions_mut().insert(phrase);
        }
        reply
    }
}
