//! The host's end of the sandbox's connections to its gateway.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;

use super::switchboard::Switchboard;
use crate::wire::{
    FIRST_HOST_TUNNEL, HostMessage, MAX_TUNNELS, TUNNEL_PIECE, TunnelEvent, TunnelRequest,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Routes the news of each tunnel.
#[derive(Default)]
pub(super) struct Exchange {
    /// Only if the sandbox was given a gateway.
    pub(super) arrivals: Option<mpsc::Sender<Arrival>>,
    open: HashMap<u64, (mpsc::Sender<Vec<u8>>, mpsc::Sender<bool>)>,
    opened_by_host: u64,
}

pub(super) struct Arrival {
    id: u64,
    read: mpsc::Receiver<Vec<u8>>,
    written: mpsc::Receiver<bool>,
}

impl Exchange {
    /// `None` for news that an honest supervisor never sends.
    pub(super) fn route(&mut self, id: u64, news: TunnelEvent) -> Option<()> {
        let is_orderly = |sent: Option<bool>| sent.unwrap_or(true).then_some(());
        let is_full = |error| matches!(error, mpsc::error::TrySendError::Full(()));
        let open = self.open.get(&id);
        // News can cross the order that closes its tunnel.
        match news {
            TunnelEvent::Opened if open.is_none() && id < FIRST_HOST_TUNNEL => {
                let arrival = self.add(id)?;
                self.arrivals.as_ref()?.try_send(arrival).ok()
            }
            TunnelEvent::Read { bytes } if bytes.len() <= TUNNEL_PIECE => {
                is_orderly(open.map(|(tell, _)| {
                    !tell.try_reserve().map(|room| room.send(bytes)).is_err_and(is_full)
                }))
            }
            TunnelEvent::Written { whole } => is_orderly(open.map(|(_, tell)| {
                !tell.try_reserve().map(|room| room.send(whole)).is_err_and(is_full)
            })),
            _ => None,
        }
    }

    /// Only a sandbox with a gateway is sure to have a loopback of its own.
    pub(super) fn open_from_host(&mut self) -> Option<Arrival> {
        self.arrivals.as_ref()?;
        self.opened_by_host += 1;
        self.add(FIRST_HOST_TUNNEL + self.opened_by_host)
    }

    /// `None` if the side that opens it has too many.
    fn add(&mut self, id: u64) -> Option<Arrival> {
        let is_same_side = |other: &&u64| (**other < FIRST_HOST_TUNNEL) == (id < FIRST_HOST_TUNNEL);
        if self.open.keys().filter(is_same_side).count() >= MAX_TUNNELS {
            return None;
        }
        let ((tell_read, read), (tell_written, written)) = (mpsc::channel(1), mpsc::channel(1));
        self.open.insert(id, (tell_read, tell_written));
        Some(Arrival { id, read, written })
    }

    pub(super) fn close(&mut self, id: u64) {
        self.open.remove(&id);
    }
}

impl Arrival {
    /// A spawned task waits for the answer, so the tunnel is closed even if the caller drops the future.
    pub(super) async fn connect(
        mut self,
        board: Arc<Switchboard>,
        to: SocketAddr,
    ) -> Option<DuplexStream> {
        let order = TunnelRequest::Connect { address: to.to_string() };
        board.send(HostMessage::Tunnel { id: self.id, order });
        let connected = tokio::spawn(async move {
            if tokio::time::timeout(CONNECT_TIMEOUT, self.written.recv()).await == Ok(Some(true)) {
                return Some(self.bridge(board));
            }
            board.close_tunnel(self.id);
            None
        });
        connected.await.ok()?
    }

    /// A stream that a task keeps in step with the socket inside, until both have ended.
    pub(super) fn bridge(self, board: Arc<Switchboard>) -> DuplexStream {
        let Arrival { id, mut read, mut written } = self;
        let (near, far) = tokio::io::duplex(TUNNEL_PIECE);
        let (mut from, mut to) = tokio::io::split(near);
        tokio::spawn(async move {
            let order = |order| board.send(HostMessage::Tunnel { id, order });
            let outward = async {
                loop {
                    order(TunnelRequest::Read);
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
                        order(TunnelRequest::Finish);
                        return Ok(());
                    }
                    order(TunnelRequest::Write { bytes });
                    written.recv().await.filter(|whole| *whole).ok_or(())?;
                }
            };
            // Either way, it is over.
            let _ = tokio::try_join!(outward, inward);
            board.close_tunnel(id);
        });
        far
    }
}
