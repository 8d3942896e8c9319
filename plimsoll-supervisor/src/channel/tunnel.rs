//! A tunnel as a byte stream: a connection to the gateway, or to a server in the sandbox.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use plimsoll_core::internal::{lock, timeout};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;

use super::mux::Mux;
use super::tunnel_table::{End, Tunnel};
use crate::wire::{HostMessage, PIECE_COST, TUNNEL_PIECE, TUNNEL_WINDOW, TunnelRequest};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Dropping it closes the tunnel. What was written is still delivered.
pub(super) struct TunnelStream {
    tunnel: Tunnel,
    mux: Arc<Mux>,
    /// How much of the oldest piece has been read.
    position: usize,
    /// The cost of what has been read since the supervisor last got credit.
    uncredited: usize,
    is_finished: bool,
    /// Its place among the tunnels that the host may have open.
    _permit: Option<OwnedSemaphorePermit>,
}

impl TunnelStream {
    pub(super) fn new(
        tunnel: Tunnel,
        mux: Arc<Mux>,
        permit: Option<OwnedSemaphorePermit>,
    ) -> TunnelStream {
        TunnelStream {
            tunnel,
            mux,
            position: 0,
            uncredited: 0,
            is_finished: false,
            _permit: permit,
        }
    }

    /// `None` if nothing accepts the connection.
    pub(super) async fn connect(
        mux: &Arc<Mux>,
        to: SocketAddr,
        permit: OwnedSemaphorePermit,
    ) -> Option<TunnelStream> {
        let stream = TunnelStream::new(mux.open_tunnel()?, mux.clone(), Some(permit));
        stream.send(TunnelRequest::Connect { address: to.to_string() });
        let answer = std::future::poll_fn(|context| {
            let mut state = lock(&stream.tunnel.state);
            state.reader = Some(context.waker().clone());
            state.is_open.or(state.end.map(|_| false)).map_or(Poll::Pending, Poll::Ready)
        });
        timeout(CONNECT_TIMEOUT, answer).await?.then_some(stream)
    }

    fn send(&self, order: TunnelRequest) {
        self.mux.send(HostMessage::Tunnel { id: self.tunnel.id, order });
    }
}

impl AsyncRead for TunnelStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let mut state = lock(&this.tunnel.state);
        let Some(piece) = state.received.front() else {
            state.reader = Some(context.waker().clone());
            return match state.end {
                None => Poll::Pending,
                Some(End::Finished) => Poll::Ready(Ok(())),
                Some(End::Reset) => Poll::Ready(Err(io::ErrorKind::ConnectionReset.into())),
                Some(End::SandboxGone) => Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into())),
            };
        };
        let count = buffer.remaining().min(piece.len() - this.position);
        buffer.put_slice(&piece[this.position..][..count]);
        this.position += count;
        if this.position == piece.len() {
            this.uncredited += std::mem::take(&mut this.position) + PIECE_COST;
            this.mux.pieces.put_back(state.received.pop_front().unwrap_or_default());
        }
        if this.uncredited >= TUNNEL_WINDOW / 4 {
            let cost = std::mem::take(&mut this.uncredited);
            state.unread -= cost;
            this.send(TunnelRequest::Credit { cost: cost as u32 });
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TunnelStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let piece = &bytes[..bytes.len().min(TUNNEL_PIECE)];
        {
            let mut state = lock(&self.tunnel.state);
            if state.takes_no_more || self.is_finished {
                return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
            } else if piece.is_empty() {
                return Poll::Ready(Ok(0));
            } else if state.unacknowledged >= TUNNEL_WINDOW {
                state.writer = Some(context.waker().clone());
                return Poll::Pending;
            }
            state.unacknowledged += piece.len() + PIECE_COST;
        }
        self.send(TunnelRequest::Data { bytes: piece.into() });
        Poll::Ready(Ok(piece.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.send(TunnelRequest::Finish);
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for TunnelStream {
    fn drop(&mut self) {
        self.mux.close_tunnel(self.tunnel.id);
    }
}
