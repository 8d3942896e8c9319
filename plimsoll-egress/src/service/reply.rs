//! Passes on the body of a reply that must not show a secret.
//!
//! A body is held whole where that costs the code nothing, since a fault can then still become a 502.
//! Otherwise it is streamed, and a fault cuts the connection.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::header::{self, HeaderMap};
use hyper::{Response, StatusCode, Version};
use plimsoll_core::NetworkRequest;
use plimsoll_core::internal::RequestLog;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::context::{MAX_BUFFERED, Reply, RequestContext, RequestError, strip_hop_by_hop};
use crate::rules::secret::SecretScanner;
use crate::service::scanner::{SecretFound, StreamScanner};

/// To hold more than this, a reply needs one of the sandbox's few permits.
const MAX_BUFFERED_WITHOUT_PERMIT: usize = 256 << 10;
/// A reply of unknown length that has not ended by then is taken for a stream.
const BUFFER_TIMEOUT: Duration = Duration::from_secs(1);
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// Bytes that keep their share of the sandbox's memory until they have been sent.
pub(crate) struct PermitBytes {
    pub(crate) bytes: Vec<u8>,
    pub(crate) _permit: Option<OwnedSemaphorePermit>,
}

/// Reads a body through the scanner.
struct Reader {
    /// `None` once it has ended.
    body: Option<Incoming>,
    scanner: StreamScanner,
    /// What has been checked, and not yet taken.
    checked: Vec<u8>,
    permits: Arc<Semaphore>,
    permit: Option<OwnedSemaphorePermit>,
    log: Arc<dyn RequestLog>,
    entry: NetworkRequest,
}

enum BodyError {
    /// The reason, worded to follow "it".
    Withheld(&'static str),
    Broken(&'static str),
}

/// The body that the code is sent. It has no trailers.
struct Streamed(Option<NextPiece>);

type NextPiece = Pin<Box<dyn Future<Output = io::Result<Option<(Bytes, Reader)>>> + Send>>;

/// Builds a new reply, so that a reason phrase or a trailer carries nothing in.
pub(crate) async fn filter_secrets(
    context: &RequestContext<'_>,
    reply: Response<Incoming>,
    secrets: Vec<SecretScanner>,
) -> Result<Reply, RequestError> {
    let (mut head, body) = reply.into_parts();
    let has_secret = |text: &[u8]| secrets.iter().any(|secret| secret.are_in(text));
    if head
        .headers
        .iter()
        .any(|(name, value)| has_secret(name.as_ref()) || has_secret(value.as_bytes()))
    {
        return Err(BodyError::from(SecretFound).into());
    }
    if head.headers.contains_key(header::TRANSFER_ENCODING) {
        head.headers.remove(header::CONTENT_LENGTH);
    }
    strip_hop_by_hop(&mut head.headers);

    let is_event_stream = has_type(&head.headers, "text/event-stream");
    let is_stream = is_event_stream || has_type(&head.headers, "application/x-ndjson");
    let has_length = body.size_hint().exact().is_some();
    // HTTP/1.0 has no chunks, so without a length its client would take a cut for the end.
    let can_cut = has_length || context.version != Version::HTTP_10;
    let mut reader = Reader {
        body: Some(body),
        scanner: StreamScanner::new(secrets, is_event_stream),
        checked: Vec::new(),
        permits: context.gateway.large_replies.clone(),
        permit: None,
        log: context.gateway.log.clone(),
        entry: context.entry.clone(),
    };
    if !can_cut || has_length && !is_stream {
        reader.buffer().await?;
    } else if !is_stream && let Ok(buffered) = timeout(BUFFER_TIMEOUT, reader.buffer()).await {
        buffered?;
    }
    let body = match reader.body {
        None => Either::Left(Full::new(reader.take())),
        Some(_) if can_cut => Either::Right(Streamed::new(reader).boxed_unsync()),
        Some(_) => return Err(BodyError::Broken("is over 16 MiB: ask with HTTP/1.1").into()),
    };
    let mut filtered = Response::new(body);
    *filtered.status_mut() = head.status;
    *filtered.headers_mut() = head.headers;
    Ok(filtered)
}

/// `why` is worded to follow "it", as in "it has the secret in it".
pub(crate) fn withheld(why: &str) -> RequestError {
    let why = format!("the call was made, and its reply is withheld: it {why}");
    RequestError::Denied(StatusCode::BAD_GATEWAY, why)
}

fn has_type(headers: &HeaderMap, wanted: &str) -> bool {
    let value = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = value.and_then(|value| value.split(';').next());
    media_type.is_some_and(|own| own.trim().eq_ignore_ascii_case(wanted))
}

impl Reader {
    /// Reads to the end, or until too much is held. Cancelling it loses nothing.
    async fn buffer(&mut self) -> Result<(), BodyError> {
        while self.body.is_some() && (self.checked.is_empty() || self.holds() <= MAX_BUFFERED) {
            self.read().await?;
        }
        Ok(())
    }

    async fn next_piece(mut self) -> io::Result<Option<(Bytes, Reader)>> {
        while self.checked.is_empty() && self.body.is_some() {
            let Err(error) = self.read().await else { continue };
            if let BodyError::Withheld(why) = error {
                self.entry.reason = Some(format!(
                    "the call was made, and the rest of its reply is withheld: it {why}"
                ));
                // The reply is withheld whether or not the log can be written.
                let _ = self.log.note(self.entry).await;
            }
            // After an error the server sends nothing more, so it must first get to send the status.
            tokio::task::yield_now().await;
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok((!self.checked.is_empty()).then(|| (self.take(), self)))
    }

    async fn read(&mut self) -> Result<(), BodyError> {
        if self.scanner.held() > MAX_BUFFERED {
            return Err(BodyError::Withheld(
                "has over 16 MiB that cannot be checked for the secret",
            ));
        }
        if self.holds() > MAX_BUFFERED_WITHOUT_PERMIT && self.permit.is_none() {
            self.permit = self.permits.clone().acquire_owned().await.ok();
        }
        let Some(body) = &mut self.body else { return Ok(()) };
        let safe = match timeout(IDLE_TIMEOUT, body.frame()).await {
            Ok(Some(Ok(frame))) => self.scanner.push(&frame.into_data().unwrap_or_default())?,
            Ok(None) => {
                self.body = None;
                self.scanner.finish()?
            }
            Ok(Some(Err(_))) => return Err(BodyError::Broken("broke off")),
            Err(_) => return Err(BodyError::Broken("stalled for 5 minutes")),
        };
        self.checked.extend(safe);
        Ok(())
    }

    fn holds(&self) -> usize {
        self.checked.len() + self.scanner.held()
    }

    fn take(&mut self) -> Bytes {
        let permit = self.permit.take_if(|_| self.scanner.held() <= MAX_BUFFERED_WITHOUT_PERMIT);
        Bytes::from_owner(PermitBytes { bytes: std::mem::take(&mut self.checked), _permit: permit })
    }
}

impl Streamed {
    fn new(reader: Reader) -> Streamed {
        Streamed(Some(Box::pin(reader.next_piece())))
    }
}

impl Body for Streamed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(next) = &mut self.0 else { return Poll::Ready(None) };
        let outcome = ready!(next.as_mut().poll(context));
        self.0 = None;
        let Some((piece, reader)) = outcome? else { return Poll::Ready(None) };
        *self = Streamed::new(reader);
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }
}

impl AsRef<[u8]> for PermitBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl From<SecretFound> for BodyError {
    fn from(_: SecretFound) -> BodyError {
        BodyError::Withheld("has the secret in it")
    }
}

impl From<BodyError> for RequestError {
    fn from(error: BodyError) -> RequestError {
        match error {
            BodyError::Withheld(why) => withheld(why),
            BodyError::Broken(why) => {
                RequestError::Failed(format!("the call was made, and its reply {why}"))
            }
        }
    }
}
