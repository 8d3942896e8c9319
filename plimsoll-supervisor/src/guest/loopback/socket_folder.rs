//! The folder that holds every listening socket of a sandbox without a network namespace.
//!
//! Each is a UNIX socket, and one that stands in for TCP is named for its address. The code cannot write to the
//! folder, and no name that it chose is ever given to `bind` or `connect`. So there is no address to race.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::sys::abi::{AF_UNIX, EADDRINUSE, ECONNREFUSED, ENOENT, EPROTOTYPE, SOCK_DGRAM};
use crate::sys::{self, fd, net};
use crate::wire::Emulation;

/// Linux's default for `ip_local_port_range`.
const EPHEMERAL_PORTS: Range<u16> = 32768..61000;
const MAX_PORT_TRIES: usize = 64;

pub(crate) struct SocketFolder(File);

impl SocketFolder {
    pub(crate) fn open(emulation: &Emulation) -> io::Result<SocketFolder> {
        let path = emulation.folder.join(".sockets");
        fs::create_dir_all(&path)?;
        fd::open(path, fd::FOLDER_HANDLE_FLAGS).map(SocketFolder)
    }

    /// It takes the place of any other socket of that name.
    pub(crate) fn listen(&self, socket: &OwnedFd, name: &str) -> io::Result<()> {
        self.remove(name);
        net::bind_unix(socket, self.path(name).as_os_str().as_bytes())?;
        net::listen(socket)
    }

    pub(crate) fn remove(&self, name: &str) {
        // It may not be there.
        let _ = fs::remove_file(self.path(name));
    }

    pub(crate) fn connect(&self, socket: &OwnedFd, name: &str) -> io::Result<()> {
        match net::connect_unix(socket, self.path(name).as_os_str().as_bytes()) {
            Err(cause) if sys::errno(&cause) == ENOENT => Err(sys::error(ECONNREFUSED)),
            outcome => outcome,
        }
    }

    /// Asks with a socket of another type, so that the listener notices nothing.
    pub(crate) fn is_listening(&self, name: &str) -> bool {
        let asked = net::socket(AF_UNIX, SOCK_DGRAM).and_then(|probe| self.connect(&probe, name));
        asked.is_err_and(|cause| sys::errno(&cause) == EPROTOTYPE)
    }

    /// The server is told `from` by the socket's own name, which is abstract since nothing can connect to it.
    pub(crate) fn connect_to_port(
        &self,
        socket: &OwnedFd,
        from: SocketAddr,
        to: SocketAddr,
    ) -> io::Result<()> {
        let server = listeners_for(to).into_iter().find(|at| self.is_listening(&at.to_string()));
        let server = server.ok_or(sys::error(ECONNREFUSED))?;
        let ip = match from.ip().to_canonical() {
            IpAddr::V4(ip) if server.is_ipv6() => ip.to_ipv6_mapped().into(),
            ip => ip,
        };
        let name = format!("\0plimsoll-{:x}/{}", random(), SocketAddr::new(ip, from.port()));
        // After a failed attempt it has a name already.
        let _ = net::bind_unix(socket, name.as_bytes());
        self.connect(socket, &server.to_string())
    }

    /// Fails if a listener is in the way.
    pub(crate) fn check_free(&self, address: SocketAddr) -> io::Result<()> {
        let mut rivals = listeners_for(reachable(address));
        if address == (Ipv6Addr::UNSPECIFIED, address.port()).into() {
            rivals.extend(listeners_for((Ipv4Addr::LOCALHOST, address.port()).into()));
        }
        match rivals.iter().any(|at| self.is_listening(&at.to_string())) {
            true => Err(sys::error(EADDRINUSE)),
            false => Ok(()),
        }
    }

    pub(crate) fn free_port(&self) -> io::Result<u16> {
        let any = || EPHEMERAL_PORTS.start + (random() % EPHEMERAL_PORTS.len() as u64) as u16;
        let is_free = |port: &u16| {
            let ips: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
            ips.into_iter().all(|ip| self.check_free(SocketAddr::new(ip, *port)).is_ok())
        };
        std::iter::repeat_with(any).take(MAX_PORT_TRIES).find(is_free).ok_or(sys::error(EADDRINUSE))
    }

    /// It is short enough for a `sockaddr_un`, wherever the folder is.
    fn path(&self, name: &str) -> PathBuf {
        fd::path_of(&self.0).join(name)
    }
}

/// The address that a UNIX socket with this `sun_path` stands in for.
pub(crate) fn address_in_name(name: &[u8]) -> Option<SocketAddr> {
    let last = name.rsplit(|byte| *byte == b'/').next()?;
    str::from_utf8(last).ok()?.trim_end_matches('\0').parse().ok()
}

/// With the loopback address in place of the one that means any.
pub(crate) fn reachable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

/// How a listener on every IPv6 address is named if it takes no IPv4 connections.
pub(crate) fn ipv6_only(port: u16) -> SocketAddr {
    SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, port, 0, 1).into()
}

/// The addresses at which a listener gets connections to `address`, the closest first.
fn listeners_for(address: SocketAddr) -> Vec<SocketAddr> {
    let at = |ip: IpAddr| SocketAddr::new(ip, address.port());
    let mut listeners = match address.ip().to_canonical() {
        IpAddr::V4(ip) => [ip, Ipv4Addr::UNSPECIFIED]
            .map(|ip| [at(ip.into()), at(ip.to_ipv6_mapped().into())])
            .concat(),
        ip => vec![at(ip), ipv6_only(address.port())],
    };
    listeners.push(at(Ipv6Addr::UNSPECIFIED.into()));
    listeners
}

/// Forks would otherwise share the sequence.
fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}
