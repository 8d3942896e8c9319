//! Starts supervisors for a host that cannot join their cgroups itself.
//!
//! With cgroup v2, a process can move only within a tree that its user owns. This one waits in such a tree, a systemd
//! scope. What it starts is born there, and is still the host's own child.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::parent_id;

use crate::connection::Connection;
use crate::sys::abi::{EBADF, POLLIN, pollfd};
use crate::sys::process::{self, Pid};
use crate::sys::{self, fd};
use crate::wire::NO_RSEQ;

/// Each request is a command line, with three standard streams. The answer is an id, or an error number negated.
pub(crate) fn run() -> ! {
    let (Ok(socket), Ok(host)) =
        (io::stdin().as_fd().try_clone_to_owned(), process::pidfd_open(parent_id() as Pid))
    else {
        process::exit(1)
    };
    let mut connection = Connection::new(socket);
    connection.send(&(std::process::id() as i32));
    while !connection.ended() {
        // A fork of the host keeps the socket open after the host's own death.
        let mut pollfds = [pollfd::new(Some(&host), POLLIN), connection.pollfd()];
        fd::poll(&mut pollfds, None);
        if pollfds[0].revents != 0 {
            break;
        }
        connection.fill(false);
        if let Some(argv) = connection.next::<Vec<OsString>>() {
            let started = start(&argv, &connection.take_descriptors());
            connection.send(&started.unwrap_or_else(|cause| -sys::errno(&cause)));
        }
    }
    process::exit(0)
}

fn start(argv: &[OsString], streams: &[OwnedFd]) -> io::Result<Pid> {
    if streams.len() != 3 {
        return Err(sys::error(EBADF));
    }
    if let Some(child) = process::fork_sibling()? {
        return Ok(child);
    }
    if streams.iter().zip(0..).try_for_each(|(stream, number)| fd::dup2(stream, number)).is_ok() {
        process::execve(
            "/proc/self/exe".as_ref(),
            argv,
            &[[NO_RSEQ.0, NO_RSEQ.1].join("=").into()],
        );
    }
    process::exit(1)
}
