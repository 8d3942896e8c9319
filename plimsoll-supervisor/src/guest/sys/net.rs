//! What std cannot do with sockets.

use std::ffi::c_int;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use super::abi::*;
use super::convert::{adopt, done};
use super::ffi::{self, syscall};

/// `connect(2)` without waiting. The socket becomes writable once it has connected, or has failed to.
pub(crate) fn start_connect(to: SocketAddr) -> io::Result<TcpStream> {
    let family = if to.is_ipv4() { AF_INET } else { AF_INET6 };
    let fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK)?;
    let port = to.port().to_be();
    let connected = match to {
        SocketAddr::V4(to) => {
            let sin_addr = to.ip().to_bits().to_be();
            let address =
                sockaddr_in { sin_family: family, sin_port: port, sin_addr, ..Default::default() };
            // SAFETY: `address` is live, and has the size given.
            unsafe {
                syscall(SYS_connect, fd.as_raw_fd(), &raw const address, size_of_val(&address))
            }
        }
        SocketAddr::V6(to) => {
            let sin6_addr = to.ip().octets();
            let address = sockaddr_in6 {
                sin6_family: family,
                sin6_port: port,
                sin6_addr,
                ..Default::default()
            };
            // SAFETY: `address` is live, and has the size given.
            unsafe {
                syscall(SYS_connect, fd.as_raw_fd(), &raw const address, size_of_val(&address))
            }
        }
    };
    match done(connected) {
        Err(cause) if cause.raw_os_error() != Some(EINPROGRESS) => Err(cause),
        _ => Ok(fd.into()),
    }
}

/// Sets `SO_SNDBUF` or `SO_RCVBUF`, which also stops the kernel from growing that buffer. See `socket(7)`.
pub(crate) fn set_buffer_size(socket: impl AsFd, which: c_int, bytes: usize) -> io::Result<()> {
    set_option(socket, which, bytes as c_int)
}

/// Sets `SO_BINDTOIFINDEX`, where 0 means any device. Once it is set, only `CAP_NET_RAW` can change it.
pub(crate) fn bind_to_device(socket: impl AsFd, index: c_int) -> io::Result<()> {
    set_option(socket, SO_BINDTOIFINDEX, index)
}

fn set_option(socket: impl AsFd, which: c_int, value: c_int) -> io::Result<()> {
    let (socket, size) = (socket.as_fd().as_raw_fd(), size_of_val(&value) as u32);
    // SAFETY: `value` is live, and has the size given.
    done(unsafe { ffi::setsockopt(socket, SOL_SOCKET, which, (&raw const value).cast(), size) })
}

/// Connects a virtual machine to a port of its host. See `vsock(7)`.
pub(crate) fn connect_vsock(port: u32) -> io::Result<OwnedFd> {
    let fd = socket(AF_VSOCK, SOCK_STREAM)?;
    let address = sockaddr_vm {
        svm_family: AF_VSOCK,
        svm_port: port,
        svm_cid: VMADDR_CID_HOST,
        ..Default::default()
    };
    let size = size_of_val(&address) as u32;
    // SAFETY: `address` is live, and has the size given.
    done(unsafe { ffi::connect(fd.as_raw_fd(), (&raw const address).cast(), size) })?;
    Ok(fd)
}

/// Brings up the loopback interface. See `netdevice(7)`.
pub(crate) fn raise_loopback() -> io::Result<()> {
    let any = socket(AF_INET, SOCK_DGRAM)?;
    let mut request = ifreq { ifr_flags: IFF_UP, ..Default::default() };
    let name = b"lo";
    request.ifr_name[..name.len()].copy_from_slice(name);
    // SAFETY: `SIOCSIFFLAGS` reads one `ifreq`.
    done(unsafe { ffi::ioctl(any.as_raw_fd(), SIOCSIFFLAGS, &raw const request) })
}

/// `bind(2)`, to a `sockaddr_un` with this `sun_path`.
pub(crate) fn bind_unix(socket: impl AsFd, name: &[u8]) -> io::Result<()> {
    let address = [&AF_UNIX.to_ne_bytes(), name].concat();
    // SAFETY: the pointer and the length are those of one live slice.
    done(unsafe {
        ffi::bind(socket.as_fd().as_raw_fd(), address.as_ptr().cast(), address.len() as u32)
    })
}

/// `connect(2)`, likewise.
pub(crate) fn connect_unix(socket: impl AsFd, name: &[u8]) -> io::Result<()> {
    let address = [&AF_UNIX.to_ne_bytes(), name].concat();
    // SAFETY: the pointer and the length are those of one live slice.
    done(unsafe {
        ffi::connect(socket.as_fd().as_raw_fd(), address.as_ptr().cast(), address.len() as u32)
    })
}

/// `listen(2)`, with the longest queue that the kernel allows.
pub(crate) fn listen(socket: impl AsFd) -> io::Result<()> {
    done(ffi::listen(socket.as_fd().as_raw_fd(), c_int::MAX))
}

/// `shutdown(2)`, for writing.
pub(crate) fn finish_writing(socket: impl AsFd) -> io::Result<()> {
    done(ffi::shutdown(socket.as_fd().as_raw_fd(), SHUT_WR))
}

/// `socket(2)`, with `SOCK_CLOEXEC`.
pub(crate) fn socket(family: u16, kind: c_int) -> io::Result<OwnedFd> {
    // SAFETY: `socket` returns a new file descriptor.
    unsafe { adopt(ffi::socket(family.into(), kind | SOCK_CLOEXEC, 0)) }
}
