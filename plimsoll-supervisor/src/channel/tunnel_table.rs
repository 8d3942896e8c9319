//! The open tunnels of one sandbox: it checks their events, and passes each to its tunnel's stream.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use plimsoll_core::internal::lock;
use tokio::sync::mpsc;

use super::violation::Violation;
use crate::wire::{
    FIRST_HOST_TUNNEL, MAX_TUNNELS, PIECE_COST, TUNNEL_PIECE, TUNNEL_WINDOW, TunnelEvent,
};

/// An honest supervisor reads one more piece while the window has any room.
const MAX_UNREAD: usize = TUNNEL_WINDOW + TUNNEL_PIECE + PIECE_COST;

#[derive(Default)]
pub(super) struct TunnelTable {
    /// Takes the tunnels that the sandbox opens. Only a sandbox with a gateway has it.
    accept_queue: Option<mpsc::Sender<Tunnel>>,
    open: HashMap<u64, Arc<Mutex<TunnelState>>>,
    open_from_guest: usize,
    last_from_host: u64,
}

/// One tunnel's id, and the state that the table shares with its stream.
pub(super) struct Tunnel {
    pub(super) id: u64,
    pub(super) state: Arc<Mutex<TunnelState>>,
}

#[derive(Default)]
pub(super) struct TunnelState {
    /// The answer to `Connect`.
    pub(super) is_open: Option<bool>,
    pub(super) received: VecDeque<Vec<u8>>,
    /// The cost of what has arrived, and that the supervisor has no new credit for.
    pub(super) unread: usize,
    pub(super) end: Option<End>,
    /// The cost of what the stream has taken, and that the supervisor has given no credit for.
    pub(super) unacknowledged: usize,
    /// The part of that which has left the host's queue.
    sent: usize,
    pub(super) takes_no_more: bool,
    pub(super) reader: Option<Waker>,
    pub(super) writer: Option<Waker>,
}

/// Why nothing more will be received.
#[derive(Clone, Copy)]
pub(super) enum End {
    Finished,
    Reset,
    SandboxGone,
}

impl TunnelTable {
    pub(super) fn new(accept_queue: Option<mpsc::Sender<Tunnel>>) -> TunnelTable {
        let mut table = TunnelTable::default();
        table.accept_queue = accept_queue;
        table
    }

    pub(super) fn route(&mut self, id: u64, event: TunnelEvent) -> Result<(), Violation> {
        match (event, self.open.get(&id)) {
            (TunnelEvent::Opened, None) if id < FIRST_HOST_TUNNEL => {
                if self.open_from_guest == MAX_TUNNELS {
                    return Err(Violation::TooManyTunnels);
                }
                self.open_from_guest += 1;
                let tunnel = self.add(id);
                let queue = self.accept_queue.as_ref().ok_or(Violation::NoGateway)?;
                queue.try_send(tunnel).map_err(|_| Violation::TooManyTunnels)
            }
            (TunnelEvent::Opened, _) => Err(Violation::BadTunnelId),
            (event, Some(state)) => lock(state).apply(event),
            // An event can still be on its way when the host closes the tunnel.
            (_, None) => Ok(()),
        }
    }

    pub(super) fn open_from_host(&mut self) -> Tunnel {
        self.last_from_host += 1;
        self.add(FIRST_HOST_TUNNEL + self.last_from_host)
    }

    /// Only what has left the queue can be acknowledged, so a supervisor that reads nothing cannot make it grow.
    pub(super) fn count_sent(&self, id: u64, bytes: usize) {
        if let Some(state) = self.open.get(&id) {
            lock(state).sent += bytes + PIECE_COST;
        }
    }

    pub(super) fn close(&mut self, id: u64) {
        if self.open.remove(&id).is_some() && id < FIRST_HOST_TUNNEL {
            self.open_from_guest -= 1;
        }
    }

    fn add(&mut self, id: u64) -> Tunnel {
        Tunnel { id, state: self.open.entry(id).or_default().clone() }
    }
}

impl Drop for TunnelTable {
    fn drop(&mut self) {
        for state in self.open.values() {
            let mut state = lock(state);
            state.end.get_or_insert(End::SandboxGone);
            state.takes_no_more = true;
            wake(&mut state.reader);
            wake(&mut state.writer);
        }
    }
}

impl TunnelState {
    fn apply(&mut self, event: TunnelEvent) -> Result<(), Violation> {
        match event {
            TunnelEvent::Credit { cost } => {
                self.sent =
                    self.sent.checked_sub(cost as usize).ok_or(Violation::TunnelBeyondWindow)?;
                self.unacknowledged -= cost as usize;
                wake(&mut self.writer);
                return Ok(());
            }
            TunnelEvent::WriteFailed => {
                self.takes_no_more = true;
                wake(&mut self.writer);
                return Ok(());
            }
            TunnelEvent::Connected { is_open } if self.is_open.is_none() => {
                self.is_open = Some(is_open)
            }
            TunnelEvent::Data { bytes } if self.end.is_none() => self.receive(bytes)?,
            TunnelEvent::Finished { was_reset } if self.end.is_none() => {
                self.end = Some(if was_reset { End::Reset } else { End::Finished });
            }
            _ => return Err(Violation::UnrequestedTunnelEvent),
        }
        wake(&mut self.reader);
        Ok(())
    }

    fn receive(&mut self, bytes: Vec<u8>) -> Result<(), Violation> {
        self.unread += bytes.len() + PIECE_COST;
        if bytes.is_empty() {
            Err(Violation::EmptyOutput)
        } else if bytes.len() > TUNNEL_PIECE {
            Err(Violation::TunnelPieceTooLong)
        } else if self.unread > MAX_UNREAD {
            Err(Violation::TunnelBeyondWindow)
        } else {
            self.received.push_back(bytes);
            Ok(())
        }
    }
}

fn wake(waiting: &mut Option<Waker>) {
    if let Some(waker) = waiting.take() {
        waker.wake();
    }
}
