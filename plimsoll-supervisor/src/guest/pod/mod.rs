//! The two processes that Kubernetes starts in a pod: the container's command, and the relay of one `exec`.

mod cgroup;
pub(crate) mod init;
pub(crate) mod relay;

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;

/// Where the first process listens, until the relay has connected. No code runs before that.
fn address() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name("plimsoll")
}
