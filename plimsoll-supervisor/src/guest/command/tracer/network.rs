//! Reads socket addresses and DNS queries out of a traced thread.

use std::mem::offset_of;
use std::net::{IpAddr, SocketAddr};

use crate::inspect::listeners;
use crate::sys::abi::{AF_INET, AF_INET6, msghdr};
use crate::sys::process::Pid;
use crate::sys::ptrace;

const DNS_HEADER_BYTES: u64 = 12;
const MAX_NAME_BYTES: usize = 253;

pub(super) fn address(thread: Pid, at: u64) -> Option<SocketAddr> {
    let [a, b, port @ ..] = read::<4>(thread, Some(at).filter(|at| *at != 0)?)?;
    let ip = match u16::from_ne_bytes([a, b]) {
        AF_INET => IpAddr::from(read::<4>(thread, at.checked_add(4)?)?),
        AF_INET6 => IpAddr::from(read::<16>(thread, at.checked_add(8)?)?),
        _ => return None,
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_be_bytes(port)))
}

pub(super) fn has_listener(address: SocketAddr) -> bool {
    listeners::ports().contains(&address.port())
}

/// The name in the first question of a query. See RFC 1035, section 4.1.
pub(super) fn queried_name(thread: Pid, mut at: u64, is_vectored: bool) -> Option<String> {
    if is_vectored {
        let pointer = |at| read(thread, at).map(u64::from_ne_bytes);
        at = pointer(pointer(at.checked_add(offset_of!(msghdr, msg_iov) as u64)?)?)?;
    }
    let mut bytes =
        ptrace::memory(thread, at.checked_add(DNS_HEADER_BYTES)?).take(MAX_NAME_BYTES + 2);
    let mut labels = Vec::new();
    while let length @ 1.. = bytes.next()? {
        labels.push(String::from_utf8(bytes.by_ref().take(length.into()).collect()).ok()?);
    }
    Some(labels.join("."))
}

fn read<const N: usize>(thread: Pid, at: u64) -> Option<[u8; N]> {
    Vec::from_iter(ptrace::memory(thread, at).take(N)).try_into().ok()
}
