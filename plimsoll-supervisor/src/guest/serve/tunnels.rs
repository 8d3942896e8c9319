//! The sandbox's end of its connections to the host's gateway.
//!
//! The host asks for each piece, and sends the next only when the last is delivered. So little waits here.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};

use crate::connection::Connection;
use crate::sys::abi::{POLLIN, POLLOUT, pollfd};
use crate::sys::{fd, net};
use crate::wire::{
    FIRST_HOST_TUNNEL, GuestMessage, MAX_TUNNELS, TUNNEL_PIECE, TunnelEvent, TunnelRequest,
};

#[derive(Default)]
pub(crate) struct Tunnels {
    open: BTreeMap<u64, Tunnel>,
    last_id: u64,
    /// The last `accept` failed, as for lack of file descriptors. The listener stays readable then, so
    /// it is tried again only after something else has happened.
    is_stalled: bool,
}

struct Tunnel {
    socket: TcpStream,
    is_connecting: bool,
    is_read_requested: bool,
    undelivered: Vec<u8>,
}

impl Tunnels {
    pub(crate) fn handle(&mut self, id: u64, request: TunnelRequest, host: &mut Connection) {
        if let TunnelRequest::Connect { address } = &request
            && self.connect(id, address).is_err()
        {
            host.queue(&GuestMessage::Tunnel { id, news: TunnelEvent::Written { whole: false } });
        }
        let Some(tunnel) = self.open.get_mut(&id) else { return };
        match request {
            TunnelRequest::Read => tunnel.is_read_requested = true,
            TunnelRequest::Write { bytes } => tunnel.undelivered = bytes,
            TunnelRequest::Finish => drop(tunnel.socket.shutdown(Shutdown::Write)),
            TunnelRequest::Close => drop(self.open.remove(&id)),
            TunnelRequest::Connect { .. } => {}
        }
    }

    fn connect(&mut self, id: u64, address: &str) -> io::Result<()> {
        let address = address.parse().ok().filter(|to: &SocketAddr| to.ip().is_loopback());
        let socket = net::start_connect(address.ok_or(ErrorKind::InvalidInput)?)?;
        socket.set_nodelay(true)?;
        self.open.insert(id, Tunnel { is_connecting: true, ..Tunnel::new(socket) });
        Ok(())
    }

    fn accepted(&self) -> usize {
        self.open.range(..FIRST_HOST_TUNNEL).count()
    }

    /// One for each tunnel, and then the listener's. Past the bound, callers wait in its queue.
    pub(crate) fn pollfds(&self, listener: Option<&TcpListener>) -> impl Iterator<Item = pollfd> {
        let tunnels = self.open.values().map(|tunnel| {
            let reads = if tunnel.is_read_requested { POLLIN } else { 0 };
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
        listener: Option<&TcpListener>,
        host: &mut Connection,
    ) {
        for ((id, tunnel), _) in
            self.open.iter_mut().zip(polled).filter(|(_, entry)| entry.revents != 0)
        {
            for news in [tunnel.read(), tunnel.write()].into_iter().flatten() {
                host.queue(&GuestMessage::Tunnel { id: *id, news });
            }
        }
        self.is_stalled = false;
        if let Some(listener) = listener
            && polled.last().is_some_and(|entry| entry.revents != 0)
        {
            self.accept_waiting(listener, host);
        }
    }

    /// Takes all that wait: a caller that finds the listener's queue full tries again only after a second.
    fn accept_waiting(&mut self, listener: &TcpListener, host: &mut Connection) {
        for _ in self.accepted()..MAX_TUNNELS {
            let socket = match listener.accept() {
                Ok((socket, _)) => socket,
                Err(cause) if cause.kind() == ErrorKind::ConnectionAborted => continue,
                Err(cause) => {
                    self.is_stalled = cause.kind() != ErrorKind::WouldBlock;
                    return;
                }
            };
            if socket.set_nonblocking(true).and(socket.set_nodelay(true)).is_ok() {
                self.last_id += 1;
                self.open.insert(self.last_id, Tunnel::new(socket));
                host.queue(&GuestMessage::Tunnel { id: self.last_id, news: TunnelEvent::Opened });
            }
        }
    }
}

impl Tunnel {
    fn new(socket: TcpStream) -> Tunnel {
        Tunnel { socket, is_connecting: false, is_read_requested: false, undelivered: Vec::new() }
    }

    fn read(&mut self) -> Option<TunnelEvent> {
        if !self.is_read_requested {
            return None;
        }
        let mut bytes = Vec::new();
        let read = fd::read_more(&self.socket, &mut bytes, TUNNEL_PIECE);
        self.is_read_requested = read.is_err_and(|cause| cause.kind() == ErrorKind::WouldBlock);
        (!self.is_read_requested).then_some(TunnelEvent::Read { bytes })
    }

    fn write(&mut self) -> Option<TunnelEvent> {
        if std::mem::take(&mut self.is_connecting) {
            let whole = matches!(self.socket.take_error(), Ok(None));
            return Some(TunnelEvent::Written { whole });
        }
        if self.undelivered.is_empty() {
            return None;
        }
        match fd::send_some(&self.socket, &self.undelivered) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => None,
            sent => {
                self.undelivered.drain(..*sent.as_ref().unwrap_or(&self.undelivered.len()));
                self.undelivered.is_empty().then_some(TunnelEvent::Written { whole: sent.is_ok() })
            }
        }
    }
}
