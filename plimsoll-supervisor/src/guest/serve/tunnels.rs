//! The sandbox's end of its tunnels: the code's connections to the gateway, and the host's to the code.
//!
//! Each direction of a tunnel has a window, so little waits here and a stalled one delays no other.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use crate::connection::Connection;
use crate::loopback::{self, Gateway};
use crate::sys::abi::{POLLIN, POLLOUT, SO_RCVBUF, SO_SNDBUF, pollfd};
use crate::sys::{fd, net};
use crate::wire::{
    FIRST_HOST_TUNNEL, GuestMessage, MAX_TUNNELS, PIECE_COST, Plan, TUNNEL_PIECE, TUNNEL_WINDOW,
    TunnelEvent, TunnelRequest,
};

/// Tunnels are not read while this much waits to go to the host.
const MAX_BACKLOG: usize = TUNNEL_PIECE;

#[derive(Default)]
pub(crate) struct Tunnels {
    open: BTreeMap<u64, Tunnel>,
    last_id: u64,
    /// The tunnel that was read last. The next round begins after it, so that each gets its turn.
    last_read: u64,
    /// The last `accept` failed, as for lack of file descriptors. The listener stays readable then, so
    /// it is tried again only after something else has happened.
    is_stalled: bool,
}

struct Tunnel {
    id: u64,
    socket: OwnedFd,
    is_connecting: bool,
    /// The cost of what has been sent to the host, and that it has given no credit for.
    unread: usize,
    has_read_all: bool,
    undelivered: VecDeque<Vec<u8>>,
    /// How much has been delivered since the host last got credit.
    uncredited: usize,
    /// What the host has asked for, once all is delivered.
    is_finishing: bool,
    is_closing: bool,
}

impl Tunnels {
    pub(crate) fn handle(
        &mut self,
        id: u64,
        request: TunnelRequest,
        plan: &Plan,
        host: &mut Connection,
    ) {
        if id == FIRST_HOST_TUNNEL + 1 && matches!(request, TunnelRequest::Connect { .. }) {
            // A piece then crosses the channel in one write. Without that it is only slower.
            let _ = net::set_buffer_size(&*host, SO_SNDBUF, TUNNEL_WINDOW);
        }
        if let TunnelRequest::Connect { address } = &request
            && self.connect(id, plan, address).is_err()
        {
            host.queue(&GuestMessage::Tunnel {
                id,
                news: TunnelEvent::Connected { is_open: false },
            });
        }
        let Some(tunnel) = self.open.get_mut(&id) else { return };
        match request {
            TunnelRequest::Connect { .. } => return,
            TunnelRequest::Credit { cost } => {
                return tunnel.unread = tunnel.unread.saturating_sub(cost as usize);
            }
            TunnelRequest::Data { bytes } => tunnel.undelivered.push_back(bytes),
            TunnelRequest::Finish => tunnel.is_finishing = true,
            TunnelRequest::Close => tunnel.is_closing = true,
        }
        tunnel.write(host);
        if tunnel.is_over() {
            self.open.remove(&id);
        }
    }

    fn connect(&mut self, id: u64, plan: &Plan, address: &str) -> io::Result<()> {
        // Those that the host has closed stay for as long as the code neither reads nor closes them.
        if self.open.range(FIRST_HOST_TUNNEL..).count() >= 2 * MAX_TUNNELS {
            return Err(ErrorKind::QuotaExceeded.into());
        }
        let address = address.parse().ok().filter(|to: &SocketAddr| to.ip().is_loopback());
        let socket = loopback::start_connect(plan, address.ok_or(ErrorKind::InvalidInput)?)?;
        // It counts against the sandbox's memory, and would grow to several MiB for each connection.
        net::set_buffer_size(&socket, SO_RCVBUF, TUNNEL_PIECE)?;
        self.open.insert(id, Tunnel { is_connecting: true, ..Tunnel::new(id, socket) });
        Ok(())
    }

    fn accepted(&self) -> usize {
        self.open.range(..FIRST_HOST_TUNNEL).count()
    }

    /// One for each tunnel, and then the listener's. Past the bound, callers wait in its queue.
    pub(crate) fn pollfds(
        &self,
        listener: Option<&Gateway>,
        host: &Connection,
    ) -> impl Iterator<Item = pollfd> {
        let may_read = host.backlog() < MAX_BACKLOG;
        let tunnels = self.open.values().map(move |tunnel| {
            let reads = if may_read && tunnel.wants_read() { POLLIN } else { 0 };
            let writes = tunnel.is_connecting || !tunnel.undelivered.is_empty();
            let wanted = reads | if writes { POLLOUT } else { 0 };
            pollfd::new((wanted != 0).then_some(&tunnel.socket), wanted)
        });
        let has_room = self.accepted() < MAX_TUNNELS && !self.is_stalled;
        tunnels.chain([pollfd::new(listener.filter(|_| has_room), POLLIN)])
    }

    /// Acts on what [`Tunnels::pollfds`] saw.
    pub(crate) fn handle_events(
        &mut self,
        polled: &[pollfd],
        listener: Option<&Gateway>,
        host: &mut Connection,
    ) {
        let mut ready: Vec<_> =
            self.open.values_mut().zip(polled).filter(|(_, entry)| entry.revents != 0).collect();
        let first = ready.partition_point(|(tunnel, _)| tunnel.id <= self.last_read);
        ready.rotate_left(first);
        for (tunnel, entry) in ready {
            if std::mem::take(&mut tunnel.is_connecting) {
                let is_open = loopback::has_connected(&tunnel.socket);
                tunnel.tell(TunnelEvent::Connected { is_open }, host);
            }
            tunnel.write(host);
            if entry.revents != POLLOUT && host.backlog() < MAX_BACKLOG && tunnel.wants_read() {
                tunnel.read(host);
                self.last_read = tunnel.id;
                if host.backlog() >= MAX_BACKLOG {
                    host.flush();
                }
            }
        }
        self.open.retain(|_, tunnel| !tunnel.is_over());
        self.is_stalled = false;
        if let Some(listener) = listener
            && polled.last().is_some_and(|entry| entry.revents != 0)
        {
            self.accept_waiting(listener, host);
        }
    }

    /// Takes all that wait: a caller that finds the listener's queue full tries again only after a second.
    fn accept_waiting(&mut self, listener: &Gateway, host: &mut Connection) {
        for _ in self.accepted()..MAX_TUNNELS {
            let socket = match listener.accept() {
                Ok(socket) => socket,
                Err(cause) if cause.kind() == ErrorKind::ConnectionAborted => continue,
                Err(cause) => {
                    self.is_stalled = cause.kind() != ErrorKind::WouldBlock;
                    return;
                }
            };
            if fd::set_nonblocking(&socket).is_ok() {
                self.last_id += 1;
                self.open.insert(self.last_id, Tunnel::new(self.last_id, socket));
                host.queue(&GuestMessage::Tunnel { id: self.last_id, news: TunnelEvent::Opened });
            }
        }
    }
}

impl Tunnel {
    fn new(id: u64, socket: OwnedFd) -> Tunnel {
        Tunnel {
            id,
            socket,
            is_connecting: false,
            unread: 0,
            has_read_all: false,
            undelivered: VecDeque::new(),
            uncredited: 0,
            is_finishing: false,
            is_closing: false,
        }
    }

    fn wants_read(&self) -> bool {
        !self.is_connecting
            && !self.has_read_all
            && (self.is_closing || self.unread < TUNNEL_WINDOW)
    }

    fn is_over(&self) -> bool {
        self.is_closing && self.undelivered.is_empty()
    }

    fn tell(&self, news: TunnelEvent, host: &mut Connection) {
        if !self.is_closing {
            host.queue(&GuestMessage::Tunnel { id: self.id, news });
        }
    }

    fn read(&mut self, host: &mut Connection) {
        let read = if self.is_closing {
            fd::read_more(&self.socket, &mut Vec::new(), TUNNEL_PIECE)
        } else {
            let news = TunnelEvent::Data { bytes: Vec::new() };
            host.queue_from(&GuestMessage::Tunnel { id: self.id, news }, &self.socket, TUNNEL_PIECE)
        };
        match read {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            Ok(count @ 1..) => self.unread += count + PIECE_COST,
            end => {
                self.has_read_all = true;
                self.tell(TunnelEvent::Finished { was_reset: end.is_err() }, host);
            }
        }
    }

    fn write(&mut self, host: &mut Connection) {
        while let Some(piece) = self.undelivered.front_mut() {
            match fd::send_some(&self.socket, piece) {
                Ok(count) => {
                    self.uncredited += count;
                    if count < piece.len() {
                        piece.drain(..count);
                        break;
                    }
                    self.uncredited += PIECE_COST;
                    self.undelivered.pop_front();
                }
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => break,
                Err(_) => {
                    self.undelivered.clear();
                    self.tell(TunnelEvent::WriteFailed, host);
                }
            }
        }
        if self.uncredited >= TUNNEL_WINDOW / 4 {
            let cost = std::mem::take(&mut self.uncredited) as u32;
            self.tell(TunnelEvent::Credit { cost }, host);
        }
        if self.undelivered.is_empty() && std::mem::take(&mut self.is_finishing) {
            // The code may have closed its end already.
            let _ = net::finish_writing(&self.socket);
        }
    }
}
