//! Closes the network of a pod that can have no namespace of its own: each socket is bound to the loopback device.
//!
//! Only TCP over IPv4 stays bound. A UDP socket can name another device with each datagram, and an IPv6 socket
//! changes its device when it is bound to a link-local address.

use std::io;

use super::caller::Request;
use crate::sys::abi::{
    AF_INET, EAFNOSUPPORT, IPPROTO_TCP, SOCK_CLOEXEC, SOCK_NONBLOCK, SOCK_STREAM,
};
use crate::sys::notify::Answer;
use crate::sys::{self, net};

/// The loopback device has this index in every network namespace.
const LOOPBACK: i32 = 1;

/// Answers `socket`. It reads none of the caller's memory, so nothing can change once it has decided.
pub(super) fn give(request: &Request<'_>) -> io::Result<Answer> {
    let [family, kind, protocol, ..] = request.call.args.map(|argument| argument as i32);
    if family != AF_INET.into()
        || kind & !(SOCK_NONBLOCK | SOCK_CLOEXEC) != SOCK_STREAM
        || ![0, IPPROTO_TCP].contains(&protocol)
    {
        return Err(sys::error(EAFNOSUPPORT));
    }
    let socket = net::socket(AF_INET, kind)?;
    net::bind_to_device(&socket, LOOPBACK)?;
    request.give(&socket, kind).map(|_| Answer::Given)
}
