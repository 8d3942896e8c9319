//! A TCP connection that is opened without waiting, which std cannot do.

use std::ffi::{c_int, c_long};
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;

use super::fd::{O_CLOEXEC, O_NONBLOCK};
use super::mount::socket;
use super::{X86, adopt, done, syscall};

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const SOCK_STREAM: c_int = 1;
const EINPROGRESS: i32 = 115;
const SYS_CONNECT: c_long = if X86 { 42 } else { 203 };

/// The socket becomes writable once it has connected, or has failed to.
pub(crate) fn start_connect(to: SocketAddr) -> io::Result<TcpStream> {
    let family = if to.is_ipv4() { AF_INET } else { AF_INET6 };
    let mut address = [family.to_ne_bytes(), to.port().to_be_bytes()].concat();
    match to {
        SocketAddr::V4(to) => address.extend([&to.ip().octets()[..], &[0; 8]].concat()),
        SocketAddr::V6(to) => address.extend([&[0; 4][..], &to.ip().octets(), &[0; 4]].concat()),
    }
    let fd = adopt(socket(family.into(), SOCK_STREAM | O_NONBLOCK | O_CLOEXEC, 0))?;
    // SAFETY: `address` is a live `struct sockaddr_in` or `struct sockaddr_in6` of the length given.
    match done(unsafe { syscall(SYS_CONNECT, fd.as_raw_fd(), address.as_ptr(), address.len()) }) {
        Err(cause) if cause.raw_os_error() != Some(EINPROGRESS) => Err(cause),
        _ => Ok(fd.into()),
    }
}
