//! The open tunnels of one sandbox: it checks their events, and passes each to its tunnel's task.

use std::collections::HashMap;

use tokio::sync::mpsc::{self, error::TrySendError};

use super::violation::Violation;
use crate::wire::{FIRST_HOST_TUNNEL, MAX_TUNNELS, TUNNEL_PIECE, TunnelEvent};

#[derive(Default)]
pub(super) struct TunnelTable {
    /// Takes the tunnels that the sandbox opens. Only a sandbox with a gateway has it.
    accept_queue: Option<mpsc::Sender<Tunnel>>,
    open: HashMap<u64, Senders>,
    opened_by_host: u64,
}

/// One tunnel's id, and the answers to its `Read` and `Write` requests.
pub(super) struct Tunnel {
    pub(super) id: u64,
    pub(super) read: mpsc::Receiver<Vec<u8>>,
    pub(super) written: mpsc::Receiver<bool>,
}

/// Each queue holds one answer, since the host has one request of each kind outstanding.
struct Senders {
    read: mpsc::Sender<Vec<u8>>,
    written: mpsc::Sender<bool>,
}

impl TunnelTable {
    pub(super) fn new(accept_queue: Option<mpsc::Sender<Tunnel>>) -> TunnelTable {
        TunnelTable { accept_queue, ..TunnelTable::default() }
    }

    pub(super) fn route(&mut self, id: u64, event: TunnelEvent) -> Result<(), Violation> {
        match (event, self.open.get(&id)) {
            (TunnelEvent::Opened, None) if id < FIRST_HOST_TUNNEL => {
                let tunnel = self.add(id).ok_or(Violation::TooManyTunnels)?;
                let queue = self.accept_queue.as_ref().ok_or(Violation::NoGateway)?;
                queue.try_send(tunnel).map_err(|_| Violation::TooManyTunnels)
            }
            (TunnelEvent::Opened, _) => Err(Violation::BadTunnelId),
            (TunnelEvent::Read { bytes }, _) if bytes.len() > TUNNEL_PIECE => {
                Err(Violation::TunnelPieceTooLong)
            }
            (TunnelEvent::Read { bytes }, Some(senders)) => deliver(&senders.read, bytes),
            (TunnelEvent::Written { whole }, Some(senders)) => deliver(&senders.written, whole),
            // An answer can still be on its way when the host closes the tunnel.
            (TunnelEvent::Read { .. } | TunnelEvent::Written { .. }, None) => Ok(()),
        }
    }

    /// `None` without a gateway, since only a sandbox with one is sure to have a loopback of its own.
    pub(super) fn open_from_host(&mut self) -> Option<Tunnel> {
        self.accept_queue.as_ref()?;
        self.opened_by_host += 1;
        self.add(FIRST_HOST_TUNNEL + self.opened_by_host)
    }

    pub(super) fn close(&mut self, id: u64) {
        self.open.remove(&id);
    }

    /// `None` if the side that opens it has too many.
    fn add(&mut self, id: u64) -> Option<Tunnel> {
        let is_same_side = |other: &&u64| (**other < FIRST_HOST_TUNNEL) == (id < FIRST_HOST_TUNNEL);
        if self.open.keys().filter(is_same_side).count() >= MAX_TUNNELS {
            return None;
        }
        let (read_sender, read) = mpsc::channel(1);
        let (written_sender, written) = mpsc::channel(1);
        self.open.insert(id, Senders { read: read_sender, written: written_sender });
        Some(Tunnel { id, read, written })
    }
}

fn deliver<T>(queue: &mpsc::Sender<T>, answer: T) -> Result<(), Violation> {
    match queue.try_send(answer) {
        Err(TrySendError::Full(_)) => Err(Violation::UnrequestedTunnelEvent),
        // The tunnel's task may have just ended.
        Ok(()) | Err(TrySendError::Closed(_)) => Ok(()),
    }
}
