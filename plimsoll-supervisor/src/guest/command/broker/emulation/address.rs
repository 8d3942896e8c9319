//! Socket addresses, as the code passes them and expects them back.

use std::io;
use std::net::{IpAddr, SocketAddr};

use crate::command::broker::caller::Thread;
use crate::loopback::{address_in_name, reachable};
use crate::sys;
use crate::sys::abi::{AF_INET, AF_INET6, AF_UNIX, EAFNOSUPPORT, EINVAL};

/// The size of a `sockaddr_storage`.
pub(super) const MAX_BYTES: usize = 128;

#[derive(Clone)]
pub(super) enum Address {
    Internet(SocketAddr),
    /// A `sun_path`, without the zeros that end a path. An abstract name begins with a zero.
    Unix(Vec<u8>),
}

impl Address {
    /// What a socket of this family has before it is bound.
    pub(super) fn unbound(family: u16) -> Address {
        match family {
            AF_INET => Address::Internet(([0_u8; 4], 0).into()),
            AF_INET6 => Address::Internet(([0_u8; 16], 0).into()),
            _ => Address::Unix(Vec::new()),
        }
    }

    /// From the arguments of `bind` or `connect`, for a socket of this family.
    pub(super) fn read(thread: Thread, arguments: &[u64; 6], family: u16) -> io::Result<Address> {
        let mut bytes = [0; MAX_BYTES];
        let bytes = bytes.get_mut(..arguments[2] as u32 as usize).ok_or(sys::error(EINVAL))?;
        thread.read(arguments[1], bytes)?;
        let (given, rest) = bytes.split_first_chunk().ok_or(sys::error(EINVAL))?;
        if u16::from_ne_bytes(*given) != family {
            return Err(sys::error(EAFNOSUPPORT));
        }
        Address::parse(family, rest).ok_or(sys::error(EINVAL))
    }

    fn parse(family: u16, rest: &[u8]) -> Option<Address> {
        let ip = match family {
            AF_INET => IpAddr::from(*rest.get(2..)?.first_chunk::<4>()?),
            AF_INET6 => IpAddr::from(*rest.get(6..)?.first_chunk::<16>()?),
            _ if rest.first() == Some(&0) => return Some(Address::Unix(rest.into())),
            _ => return Some(Address::Unix(rest.split(|byte| *byte == 0).next()?.into())),
        };
        Some(Address::Internet(SocketAddr::new(ip, u16::from_be_bytes(*rest.first_chunk()?))))
    }

    /// Returns it to the caller of `accept`, `getsockname` or `getpeername`.
    pub(super) fn write(&self, thread: Thread, arguments: &[u64; 6]) -> io::Result<()> {
        let bytes = match self {
            Address::Internet(SocketAddr::V4(at)) => {
                [&AF_INET.to_ne_bytes()[..], &at.port().to_be_bytes(), &at.ip().octets(), &[0; 8]]
                    .concat()
            }
            Address::Internet(SocketAddr::V6(at)) => [
                &AF_INET6.to_ne_bytes()[..],
                &at.port().to_be_bytes(),
                &[0; 4],
                &at.ip().octets(),
                &[0; 4],
            ]
            .concat(),
            Address::Unix(name) => {
                let end: &[u8] =
                    if name.first().is_some_and(|first| *first != 0) { &[0] } else { &[] };
                [&AF_UNIX.to_ne_bytes(), &name[..], end].concat()
            }
        };
        let room = int_at(thread, arguments[2])?;
        thread.write(arguments[1], &bytes[..room.min(bytes.len())])?;
        thread.write(arguments[2], &(bytes.len() as u32).to_ne_bytes())
    }
}

/// Translates the name that the kernel has written at `name`, for the caller of a call with these arguments.
pub(super) fn pass_on(
    thread: Thread,
    name: u64,
    length: u64,
    arguments: &[u64; 6],
) -> io::Result<()> {
    let mut bytes = vec![0; int_at(thread, length)?.min(MAX_BYTES)];
    thread.read(name, &mut bytes)?;
    let address = match address_in_name(&bytes) {
        Some(address) => Address::Internet(reachable(address)),
        // Its name in the folder of sockets would mean nothing to the code.
        None => Address::unbound(AF_UNIX),
    };
    address.write(thread, arguments)
}

/// Reads an `int` or a `socklen_t`.
pub(super) fn int_at(thread: Thread, address: u64) -> io::Result<usize> {
    let mut bytes = [0; size_of::<u32>()];
    thread.read(address, &mut bytes).map(|()| u32::from_ne_bytes(bytes) as usize)
}
