//! TCP on a private loopback, and UNIX sockets that lead only to the sandbox's own listeners.
//!
//! Every socket is a UNIX socket that the broker has made. It keeps a copy until that listens or is connected, since
//! container runtimes deny `pidfd_getfd`. It binds and connects only in the [`SocketFolder`], and never lets the kernel
//! take an address from the code. A socket's file in a folder of the code's is only a token, known by its inode.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use super::address::{self, Address};
use super::view::View;
use crate::command::broker::caller::{Request, Thread};
use crate::command::broker::places::Places;
use crate::command::broker::resolve::{self, Found};
use crate::command::tracer::DNS_PORT;
use crate::loopback::{SocketFolder, ipv6_only, reachable};
use crate::process_tree;
use crate::sys::abi::*;
use crate::sys::notify::Answer;
use crate::sys::{self, fd, names, net, process};
use crate::wire::{Allowed, Emulation, SocketOperation};

/// Their memory is the keeper's, which no limit of the code's counts.
const MAX_SOCKETS: usize = 16384;
/// How many sockets are made, at least, between two searches for those that the code has closed.
const MIN_BETWEEN_SWEEPS: usize = 128;
const ABSTRACT: &str = "abstract-";

pub(super) struct Sockets<'a> {
    plan: &'a Emulation,
    folder: Option<SocketFolder>,
    /// By inode. Those from `accept` and `socketpair` are not among them.
    known: BTreeMap<u64, Socket>,
    until_sweep: usize,
}

struct Socket {
    /// Until it listens or is connected.
    copy: Option<OwnedFd>,
    family: u16,
    /// It stands in for UDP, and is never bound or connected.
    is_datagram: bool,
    is_ipv6_only: bool,
    local: Option<Address>,
    peer: Option<Address>,
    /// Once it is bound: its name in the folder, which it takes when it listens.
    name: Option<String>,
    /// The last sweep did not find it. One sweep can miss a process that is changing its parent.
    was_missed: bool,
}

/// What the operations on one socket need.
struct Context<'a> {
    thread: Thread,
    folder: &'a SocketFolder,
    view: &'a View<'a>,
    places: &'a Places<'a>,
}

impl<'a> Sockets<'a> {
    pub(super) fn new(plan: &'a Emulation) -> Sockets<'a> {
        Sockets { plan, folder: None, known: BTreeMap::new(), until_sweep: MIN_BETWEEN_SWEEPS }
    }

    /// `None` if the kernel must make the call, and the address that it returns must be translated.
    pub(super) fn perform(
        &mut self,
        request: &Request<'_>,
        operation: SocketOperation,
        view: &View<'_>,
        places: &Places<'_>,
    ) -> io::Result<Option<Answer>> {
        use SocketOperation::*;
        let (thread, arguments) = (request.thread, &request.call.args);
        match operation {
            Socket => return self.make(request).map(Some),
            Accept => return Ok(None),
            // The options of TCP and IP are all off.
            Getsockopt => {
                let zeros = vec![0; address::int_at(thread, arguments[4])?.min(PATH_MAX)];
                return thread.write(arguments[3], &zeros).map(|()| Some(Answer::Done));
            }
            Setsockopt
                if [arguments[1] as i32, arguments[2] as i32] != [IPPROTO_IPV6, IPV6_V6ONLY] =>
            {
                return Ok(Some(Answer::Done));
            }
            _ => {}
        }
        let found = thread.descriptor(arguments[0] as i32)?.metadata()?;
        if !found.file_type().is_socket() {
            return Err(sys::error(ENOTSOCK));
        }
        let Some(socket) = self.known.get_mut(&found.ino()) else {
            return match operation {
                Getsockname | Getpeername => Ok(None),
                Connect => Err(sys::error(EISCONN)),
                _ => Err(sys::error(EINVAL)),
            };
        };
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => SocketFolder::open(self.plan)?,
        };
        let context = Context { thread, folder: self.folder.insert(folder), view, places };
        match operation {
            Connect if socket.is_datagram => match Address::read(thread, arguments, socket.family)?
            {
                Address::Internet(to) if to.port() == DNS_PORT => Ok(()),
                _ => Err(sys::error(ENETUNREACH)),
            },
            Bind | Listen if socket.is_datagram => Err(sys::error(EACCES)),
            Bind => socket.bind(&context, Address::read(thread, arguments, socket.family)?),
            Connect => socket.connect(&context, Address::read(thread, arguments, socket.family)?),
            Listen => socket.listen(&context),
            Setsockopt => {
                address::int_at(thread, arguments[3]).map(|value| socket.is_ipv6_only = value != 0)
            }
            Getpeername => {
                socket.peer.as_ref().ok_or(sys::error(ENOTCONN))?.write(thread, arguments)
            }
            _ => socket
                .local
                .clone()
                .unwrap_or(Address::unbound(socket.family))
                .write(thread, arguments),
        }
        .map(|()| Some(Answer::Done))
    }

    /// None is a datagram socket, since that could send to any address.
    fn make(&mut self, request: &Request<'_>) -> io::Result<Answer> {
        let [family, kind, ..] = request.call.args;
        self.until_sweep -= 1;
        if self.until_sweep == 0 {
            self.sweep();
        }
        if self.known.len() >= MAX_SOCKETS {
            return Err(sys::error(ENOBUFS));
        }
        let flags = kind as i32 & (SOCK_NONBLOCK | SOCK_CLOEXEC);
        let is_datagram = kind as i32 & !flags == SOCK_DGRAM;
        let copy = File::from(net::socket(
            AF_UNIX,
            if is_datagram { SOCK_SEQPACKET | flags } else { kind as i32 },
        )?);
        // TCP holds several MiB for a peer that does not read. The kernel grants as much of that as it may.
        net::set_buffer_size(&copy, SO_SNDBUF, 4 << 20)?;
        let inode = copy.metadata()?.ino();
        request.give(&copy, kind as i32)?;
        let copy = Some(copy.into());
        let socket = Socket {
            copy,
            family: family as u16,
            is_datagram,
            is_ipv6_only: false,
            local: None,
            peer: None,
            name: None,
            was_missed: false,
        };
        self.known.insert(inode, socket);
        Ok(Answer::Given)
    }

    /// Forgets the sockets that no process of the command has any more.
    fn sweep(&mut self) {
        let inode_of = |entry: fs::DirEntry| {
            entry
                .path()
                .read_link()
                .ok()?
                .to_str()?
                .strip_prefix("socket:[")?
                .strip_suffix(']')?
                .parse()
                .ok()
        };
        let tables = process_tree::descendants()
            .into_iter()
            .map(|pid| fs::read_dir(format!("/proc/{pid}/fd")));
        let open: BTreeSet<u64> =
            tables.flatten().flatten().flatten().filter_map(inode_of).collect();
        self.known.retain(|inode, socket| {
            let is_missed = !open.contains(inode);
            let is_gone = std::mem::replace(&mut socket.was_missed, is_missed) && is_missed;
            if let (true, Some(folder), Some(name)) = (is_gone, &self.folder, &socket.name)
                && !folder.is_listening(name)
            {
                folder.remove(name);
            }
            !is_gone
        });
        self.until_sweep = (open.len() / 4).max(MIN_BETWEEN_SWEEPS);
    }
}

impl Socket {
    /// The name is taken only by `listen`, since the broker's copy would hold it after the code has closed its own.
    fn bind(&mut self, context: &Context<'_>, mut address: Address) -> io::Result<()> {
        if self.local.is_some() || self.copy.is_none() {
            return Err(sys::error(EINVAL));
        }
        let name = match &mut address {
            Address::Internet(at) if !is_local(at) => return Err(sys::error(EADDRNOTAVAIL)),
            Address::Internet(at) => {
                if at.port() == 0 {
                    at.set_port(context.folder.free_port()?);
                }
                if self.is_ipv6_only && at.ip().is_unspecified() {
                    *at = ipv6_only(at.port());
                }
                at.to_string()
            }
            Address::Unix(name) if name.is_empty() => return Ok(()),
            Address::Unix(name) if name[0] == 0 => abstract_name(name),
            Address::Unix(path) => context.make_token(path)?,
        };
        context.check_free(&address, &name)?;
        (self.local, self.name) = (Some(address), Some(name));
        Ok(())
    }

    fn listen(&mut self, context: &Context<'_>) -> io::Result<()> {
        if self.copy.is_none() && self.peer.is_none() {
            return Ok(());
        }
        if self.local.is_none() {
            self.bind(context, Address::unbound(self.family))?;
        }
        let (Some(copy), Some(address), Some(name)) = (&self.copy, &self.local, &self.name) else {
            return Err(sys::error(EINVAL));
        };
        context.check_free(address, name)?;
        context.folder.listen(copy, name)?;
        self.copy = None;
        Ok(())
    }

    fn connect(&mut self, context: &Context<'_>, address: Address) -> io::Result<()> {
        let (copy, folder) = (self.copy.as_ref().ok_or(sys::error(EISCONN))?, context.folder);
        // The code shares the socket's flags, so it could make the keeper wait for a listener with a full queue.
        let (local, peer) = match address {
            Address::Internet(to) if !is_local(&to) => return Err(sys::error(ENETUNREACH)),
            Address::Internet(to) => {
                let to = reachable(to);
                let from = match self.local {
                    Some(Address::Internet(bound)) => SocketAddr::new(to.ip(), bound.port()),
                    _ => SocketAddr::new(to.ip(), folder.free_port()?),
                };
                process::without_waiting(|| folder.connect_to_port(copy, from, to)).map_err(
                    |cause| {
                        if [EINTR, EAGAIN].contains(&sys::errno(&cause)) {
                            sys::error(ETIMEDOUT)
                        } else {
                            cause
                        }
                    },
                )?;
                (Some(Address::Internet(from)), Address::Internet(to))
            }
            Address::Unix(to) => {
                let name = if to.first() == Some(&0) {
                    abstract_name(&to)
                } else {
                    context.find_token(&to)?
                };
                process::without_waiting(|| folder.connect(copy, &name)).map_err(|cause| {
                    if sys::errno(&cause) == EINTR { sys::error(EAGAIN) } else { cause }
                })?;
                (self.local.take(), Address::Unix(to))
            }
        };
        (self.copy, self.name, self.local, self.peer) = (None, None, local, Some(peer));
        Ok(())
    }
}

impl Context<'_> {
    fn check_free(&self, address: &Address, name: &str) -> io::Result<()> {
        match address {
            Address::Internet(at) => self.folder.check_free(*at),
            _ if name.starts_with(ABSTRACT) && self.folder.is_listening(name) => {
                Err(sys::error(EADDRINUSE))
            }
            // A new token can have the inode of one that was removed.
            _ => Ok(()),
        }
    }

    fn make_token(&self, path: &[u8]) -> io::Result<String> {
        let found = self.find(path, false)?;
        if found.file.is_some() {
            return Err(sys::error(EADDRINUSE));
        }
        let may_make = self.places.rights_to_name(&found)?.allowed == Allowed::Write;
        let path = found.name.as_ref().filter(|_| may_make).ok_or(sys::error(EACCES))?.path();
        self.thread.with_umask(|| names::mknod(&path, S_IFSOCK | 0o777))?;
        token_name(&fd::open(path, O_PATH | O_NOFOLLOW)?)
    }

    fn find_token(&self, path: &[u8]) -> io::Result<String> {
        let file = self.find(path, true)?.existing()?;
        // The sandbox can have made no socket elsewhere.
        if self.places.rights(&file)?.allowed < Allowed::Write {
            Err(sys::error(EACCES))
        } else {
            token_name(&file)
        }
    }

    fn find(&self, path: &[u8], follows: bool) -> io::Result<Found> {
        let path = Path::new(OsStr::from_bytes(path));
        let real = self.view.redirect(self.thread, AT_FDCWD, path);
        resolve::find(self.thread, AT_FDCWD, real.as_deref().unwrap_or(path), follows)
    }
}

fn token_name(file: &File) -> io::Result<String> {
    let found = file.metadata()?;
    match found.file_type().is_socket() {
        true => Ok(format!("file-{:x}-{:x}", found.dev(), found.ino())),
        false => Err(sys::error(ECONNREFUSED)),
    }
}

fn abstract_name(name: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    format!("{ABSTRACT}{:x}", hasher.finish())
}

fn is_local(address: &SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    ip.is_loopback() || ip.is_unspecified()
}
