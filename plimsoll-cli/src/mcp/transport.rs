//! JSON-RPC over a pair of byte streams, one message on each line.
//!
//! rmcp's own reader drops a line that it cannot parse, and the client then waits for ever. This one
//! answers it with an error.

use std::io;
use std::sync::{Arc, OnceLock};

use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, Empty};
use tokio::task::JoinHandle;

use super::envelope::Envelope;

const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// rmcp drops the future of `receive` whenever it has something to send, so all state is kept here.
pub(super) struct LineTransport<R, W: AsyncWrite> {
    input: BufReader<R>,
    output: AsyncRwTransport<RoleServer, Empty, W>,
    line: Line,
    /// An error on its way to the client. No more is read until it has been written.
    answer: Option<JoinHandle<io::Result<()>>>,
    failure: Arc<OnceLock<io::Error>>,
}

enum Line {
    Kept(Vec<u8>),
    /// The text is thrown away as it arrives.
    Oversized(Envelope),
}

/// A line that is no message for the server, and the error that it is due, if any.
struct Rejected(Option<Box<ServerJsonRpcMessage>>);

impl<R, W> LineTransport<R, W>
where
    R: AsyncRead + Send + Unpin,
    W: AsyncWrite + Send + Unpin + 'static,
{
    pub(super) fn new(input: R, output: W) -> Self {
        LineTransport {
            input: BufReader::with_capacity(64 << 10, input),
            output: AsyncRwTransport::new(tokio::io::empty(), output),
            line: Line::Kept(Vec::new()),
            answer: None,
            failure: Arc::default(),
        }
    }

    /// Gets the error that ends the input, if one does. rmcp cannot tell it from the client leaving.
    pub(super) fn failure(&self) -> Arc<OnceLock<io::Error>> {
        self.failure.clone()
    }

    async fn next_message(&mut self) -> io::Result<Option<ClientJsonRpcMessage>> {
        loop {
            if let Some(answer) = &mut self.answer {
                let written = answer.await;
                self.answer = None;
                written??;
            }
            let Some(line) = self.next_line().await? else { return Ok(None) };
            match line.parse() {
                Ok(message) => return Ok(Some(message)),
                Err(Rejected(answer)) => {
                    self.answer = answer.map(|answer| tokio::spawn(self.output.send(*answer)));
                }
            }
        }
    }

    async fn next_line(&mut self) -> io::Result<Option<Line>> {
        loop {
            let bytes = self.input.fill_buf().await?;
            if bytes.is_empty() && matches!(&self.line, Line::Kept(text) if text.is_empty()) {
                return Ok(None);
            }
            let newline = bytes.iter().position(|byte| *byte == b'\n');
            let is_complete = newline.is_some() || bytes.is_empty();
            let length = newline.unwrap_or(bytes.len());
            self.line.push(&bytes[..length]);
            self.input.consume(length + usize::from(newline.is_some()));
            if is_complete {
                return Ok(Some(std::mem::replace(&mut self.line, Line::Kept(Vec::new()))));
            }
        }
    }
}

impl<R, W> Transport<RoleServer> for LineTransport<R, W>
where
    R: AsyncRead + Send + Unpin,
    W: AsyncWrite + Send + Unpin + 'static,
{
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.output.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.next_message().await.unwrap_or_else(|cause| {
            self.failure.get_or_init(|| cause);
            None
        })
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close().await
    }
}

impl Line {
    fn push(&mut self, bytes: &[u8]) {
        match self {
            Line::Kept(text) if text.len() + bytes.len() <= MAX_MESSAGE_BYTES => {
                text.extend_from_slice(bytes);
            }
            Line::Kept(text) => {
                let mut envelope = Envelope::of(text);
                envelope.push(bytes);
                *self = Line::Oversized(envelope);
            }
            Line::Oversized(envelope) => envelope.push(bytes),
        }
    }

    fn parse(self) -> Result<ClientJsonRpcMessage, Rejected> {
        let text = match &self {
            Line::Kept(text) => text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text),
            Line::Oversized(envelope) => {
                let message = format!(
                    "the request is longer than the limit of {} MiB ({MAX_MESSAGE_BYTES} bytes): \
                     send its data in several smaller calls",
                    MAX_MESSAGE_BYTES >> 20
                );
                return Err(Rejected::new(envelope, ErrorData::invalid_request(message, None)));
            }
        };
        if text.trim_ascii().is_empty() {
            return Err(Rejected(None));
        }
        match serde_json::from_slice(text) {
            // rmcp takes a request for a notification if its id is of the wrong type.
            Ok(ClientJsonRpcMessage::Notification(_)) if Envelope::of(text).has_id() => {}
            Ok(message) => return Ok(message),
            Err(_) => {}
        }
        Err(Rejected::new(&Envelope::of(text), diagnose(text)))
    }
}

impl Rejected {
    fn new(envelope: &Envelope, error: ErrorData) -> Rejected {
        let answer = ServerJsonRpcMessage::error(error, envelope.id());
        Rejected(envelope.expects_answer().then(|| answer.into()))
    }
}

fn diagnose(text: &[u8]) -> ErrorData {
    let Err(cause) = serde_json::from_slice::<Value>(text) else {
        let message = "the request is not JSON-RPC: send one object with \"jsonrpc\": \"2.0\", a \
                       string or an integer as `id`, a string as `method`, and an object as `params`";
        return ErrorData::invalid_request(message, None);
    };
    // Replacing the surrogate would run other code, or write another file, than the client sent.
    let message = match lone_surrogate(text) {
        Some(unit) => format!(
            "the request has the lone surrogate \\u{unit:04x}, which is half of a character: send \
             the whole character, or leave it out"
        ),
        None => {
            format!("the request is not valid JSON ({cause}): send one object a line, in UTF-8")
        }
    };
    ErrorData::parse_error(message, None)
}

/// The first `\uXXXX` escape that is a UTF-16 surrogate without its partner.
fn lone_surrogate(mut text: &[u8]) -> Option<u16> {
    let units = std::iter::from_fn(|| {
        let (unit, length) = match text {
            [] => return None,
            [b'\\', b'u', a, b, c, d, ..] => {
                let digits = [*a, *b, *c, *d];
                (u16::from_str_radix(&String::from_utf8_lossy(&digits), 16).unwrap_or(0), 6)
            }
            [b'\\', _, ..] => (0, 2),
            _ => (0, 1),
        };
        text = &text[length..];
        Some(unit)
    });
    char::decode_utf16(units).find_map(Result::err).map(|error| error.unpaired_surrogate())
}
