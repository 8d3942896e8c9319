//! Turns a tunnel into a byte stream: a connection to the gateway, or to a server in the sandbox.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::mux::Mux;
use super::tunnel_table::Tunnel;
use crate::wire::{HostMessage, TUNNEL_PIECE, TunnelRequest};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

impl Tunnel {
    /// A spawned task waits for the answer, so the tunnel is closed even if the caller drops the future.
    pub(super) async fn connect(mut self, mux: Arc<Mux>, to: SocketAddr) -> Option<DuplexStream> {
        let order = TunnelRequest::Connect { address: to.to_string() };
        mux.send(HostMessage::Tunnel { id: self.id, order });
        let connected = tokio::spawn(async move {
            if tokio::time::timeout(CONNECT_TIMEOUT, self.written.recv()).await == Ok(Some(true)) {
                return Some(self.bridge(mux));
            }
            mux.close_tunnel(self.id);
            None
        });
        connected.await.ok()?
    }

    /// A stream that a task keeps in step with the socket inside, until both have ended.
    pub(super) fn bridge(self, mux: Arc<Mux>) -> DuplexStream {
        let Tunnel { id, mut read, mut written } = self;
        let (near, far) = tokio::io::duplex(TUNNEL_PIECE);
        let (mut from, mut to) = tokio::io::split(near);
        tokio::spawn(async move {
            let request = |order| mux.send(HostMessage::Tunnel { id, order });
            let outward = async {
                loop {
                    request(TunnelRequest::Read);
                    let bytes = read.recv().await.ok_or(())?;
                    if bytes.is_empty() || to.write_all(&bytes).await.is_err() {
                        return to.shutdown().await.map_err(drop);
                    }
                }
            };
            let inward = async {
                loop {
                    let mut bytes = Vec::with_capacity(TUNNEL_PIECE);
                    if from.read_buf(&mut bytes).await.map_err(drop)? == 0 {
                        request(TunnelRequest::Finish);
                        return Ok(());
                    }
                    request(TunnelRequest::Write { bytes });
                    written.recv().await.filter(|whole| *whole).ok_or(())?;
                }
            };
            // The tunnel is closed whether it ended or failed.
            let _ = tokio::try_join!(outward, inward);
            mux.close_tunnel(id);
        });
        far
    }
}
