//! The supervisor's own use of the sandbox's loopback, which is real where the sandbox has a network namespace.

mod socket_folder;

use std::io;
use std::net::{SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;

pub(crate) use socket_folder::{SocketFolder, address_in_name, ipv6_only, reachable};

use crate::sys::abi::{AF_UNIX, SOCK_NONBLOCK, SOCK_STREAM};
use crate::sys::net;
use crate::wire::{Address, Plan};

/// Where the code's connections to the host arrive. It does not block.
pub(crate) enum Gateway {
    Real(TcpListener),
    Emulated(UnixListener),
}

impl Gateway {
    pub(crate) fn listen(plan: &Plan, at: Address) -> io::Result<Gateway> {
        let address = SocketAddrV4::new(at.ip.into(), at.port as u16);
        if let Some((folder, socket)) = emulated(plan)? {
            folder.listen(&socket, &address.to_string())?;
            return Ok(Gateway::Emulated(socket.into()));
        }
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true).map(|()| Gateway::Real(listener))
    }

    pub(crate) fn accept(&self) -> io::Result<OwnedFd> {
        match self {
            Gateway::Emulated(listener) => Ok(listener.accept()?.0.into()),
            Gateway::Real(listener) => {
                let (socket, _) = listener.accept()?;
                // Without that it is only slower.
                let _ = socket.set_nodelay(true);
                Ok(socket.into())
            }
        }
    }
}

impl AsFd for Gateway {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Gateway::Real(listener) => listener.as_fd(),
            Gateway::Emulated(listener) => listener.as_fd(),
        }
    }
}

/// The socket does not block. It becomes writable once it has connected, or has failed to.
pub(crate) fn start_connect(plan: &Plan, to: SocketAddr) -> io::Result<OwnedFd> {
    if let Some((folder, socket)) = emulated(plan)? {
        let from = SocketAddr::new(to.ip(), folder.free_port()?);
        return folder.connect_to_port(&socket, from, to).map(|()| socket);
    }
    let socket = net::start_connect(to)?;
    socket.set_nodelay(true).map(|()| socket.into())
}

pub(crate) fn has_connected(socket: &OwnedFd) -> bool {
    socket.try_clone().map(TcpStream::from).is_ok_and(|socket| {
        // Where nothing listens, TCP now and then connects a socket to itself.
        let is_own =
            socket.local_addr().is_ok_and(|own| socket.peer_addr().is_ok_and(|peer| peer == own));
        matches!(socket.take_error(), Ok(None)) && !is_own
    })
}

/// If the loopback is emulated: its folder, and a new socket for it.
fn emulated(plan: &Plan) -> io::Result<Option<(SocketFolder, OwnedFd)>> {
    let Some(emulation) = plan.wall.broker.as_ref().and_then(|broker| broker.emulation.as_ref())
    else {
        return Ok(None);
    };
    Ok(Some((SocketFolder::open(emulation)?, net::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK)?)))
}
