//! Entering new namespaces. The process that the host started stays outside as the monitor, and ends
//! the sandbox when the host hangs up.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use super::mounts::{self, Sources};
use crate::connection::Link;
use crate::monitor;
use crate::step::step;
use crate::sys::abi::{CLONE_NEWUSER, SIGKILL};
use crate::sys::process::{self, Pid};
use crate::sys::{confine, fd, mount, net};
use crate::wire::{Failure, Ids, Step, View};

/// Returns `Ok` only inside, as process 1, with the view in place and `inside` as its user.
pub(crate) fn enter(
    view: &View,
    inside: Ids,
    host: &Link,
    to_monitor: Option<Link>,
) -> Result<(), Failure> {
    // Root can reach and lend what the sandbox's user cannot. Anyone else may copy mounts only inside.
    let early = (confine::getuid() == 0).then(|| Sources::open(view)).transpose()?;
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
    mounts::replace_root(view, sources)?;
    step(Step::SetHostname, || mount::sethostname("sandbox"))?;
    step(Step::RaiseLoopback, net::raise_loopback)
}

/// A user namespace through which a mount shows the `lender`'s files as the `borrower`'s.
pub(crate) fn lending(lender: Ids, borrower: Ids) -> io::Result<File> {
    let (mut entered, tell_entered) = io::pipe()?;
    let (mut finished, _tell_finished) = io::pipe()?;
    let Some(helper) = process::fork()? else {
        // Without the namespace, writing its maps fails in the parent.
        let _ = mount::unshare(CLONE_NEWUSER);
        drop((tell_entered, _tell_finished));
        let _ = finished.read(&mut [0]);
        process::exit(0);
    };
    drop(tell_entered);
    let namespace = entered
        .read(&mut [0])
        .and_then(|_| map_user(helper, lender, borrower))
        .and_then(|()| File::open(format!("/proc/{helper}/ns/user")));
    process::kill(helper, SIGKILL)?;
    process::reap(true);
    namespace
}

fn map_user(process: Pid, inside: Ids, outside: Ids) -> io::Result<()> {
    let write = |file: &str, text: String| fs::write(format!("/proc/{process}/{file}"), text);
    write("uid_map", format!("{} {} 1", inside.uid, outside.uid))?;
    write("setgroups", "deny".into())?;
    write("gid_map", format!("{} {} 1", inside.gid, outside.gid))
}
