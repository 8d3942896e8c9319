//! Entering new namespaces. The process that the host started stays outside as the monitor, and ends
//! the sandbox when the host hangs up.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use super::idmap::map_user;
use super::mounts::{self, Sources};
use crate::connection::Connection;
use crate::outside::monitor;
use crate::step::step;
use crate::sys::abi::{CAP_SYS_ADMIN, SIGKILL};
use crate::sys::{confine, fd, mount, net, process};
use crate::wire::{Failure, Ids, Step, View};

/// Returns `Ok` only inside, as process 1, with the view in place and `inside` as its user. A writable root
/// comes with its upper layer.
pub(crate) fn enter(
    view: &View,
    inside: Ids,
    host: &Connection,
    to_monitor: Option<Connection>,
) -> Result<Option<File>, Failure> {
    // Root can reach and lend what the sandbox's user cannot. Anyone else may copy mounts only inside, and so may
    // root in a container.
    let may_mount = confine::getuid() == 0 && confine::capabilities() & 1 << CAP_SYS_ADMIN != 0;
    let early = may_mount.then(|| Sources::open(view)).transpose()?;
    let (mut mapped, mut tell_mapped) = step(Step::MakePipe, io::pipe)?;
    if let Some(child) = step(Step::CreateNamespaces, process::fork_isolated)? {
        let ended = step(Step::MapUser, || {
            map_user(child, inside, view.host_user)?;
            let ended = process::pidfd_open(child)?;
            tell_mapped.write_all(&[0]).map(|()| ended)
        })?;
        // The code may share the supervisor's user and get in its way. It cannot name this process.
        let mut own = vec![host.as_fd(), ended.as_fd()];
        own.extend(to_monitor.as_ref().map(AsFd::as_fd));
        // SAFETY: the monitor uses only the file descriptors in `own`, and exits below without dropping
        // the owners of the others.
        #[allow(unsafe_code)]
        unsafe {
            fd::close_others(&own)
        };
        monitor::run(to_monitor, &ended, Some(host));
        let _ = process::kill(child, SIGKILL);
        process::reap(true);
        process::exit(0);
    }
    drop((tell_mapped, to_monitor));
    if mapped.read_exact(&mut [0]).is_err() {
        // The process outside reports why.
        process::exit(1);
    }

    step(Step::MakeMountsPrivate, mount::make_all_private)?;
    let sources = early.map_or_else(|| Sources::open(view), Ok)?;
    step(Step::BecomeSandboxUser, || confine::become_user(inside, false))?;
    step(Step::TieSandboxToParent, process::set_pdeathsig)?;
    let changes = mounts::replace_root(view, sources)?;
    step(Step::SetHostname, || mount::sethostname("sandbox"))?;
    step(Step::RaiseLoopback, net::raise_loopback).map(|()| changes)
}
