//! The set-up in a pod. Its first process stays as the monitor, since the kernel lets the code neither kill nor stop that.
//!
//! On the node's kernel a restricted pod may make no namespaces. On gVisor it may, and must: there the code could
//! open the relay's streams through `/proc`, and no broker can close the network.

use std::fs;
use std::io::{self, Read, Write};

use super::{gvisor, mounts};
use crate::connection::Connection;
use crate::outside::monitor;
use crate::step::step;
use crate::sys::abi::CLONE_NEWNS;
use crate::sys::process::{self, Pid};
use crate::sys::{confine, mount, net};
use crate::wire::{Entry, Failure, Ids, Step, View};

/// Returns `Ok` only in the supervisor, which is the first process's child.
pub(super) fn enter(
    view: &View,
    host: &Connection,
    to_monitor: Option<Connection>,
) -> Result<(), Failure> {
    let is_emulated = view.entry == Entry::EmulatedPod;
    step(Step::CloseRuntimeLog, gvisor::close_runtime_log)?;
    let supervisor_ended = step(Step::SplitOffMonitor, process::sigchld_fd)?;
    let (mut ready, mut tell_ready) = step(Step::MakePipe, io::pipe)?;
    let forked = match is_emulated {
        true => step(Step::CreateNamespaces, process::fork_isolated_on_gvisor),
        false => step(Step::SplitOffMonitor, process::fork),
    };
    if let Some(child) = forked? {
        if is_emulated {
            step(Step::MapUser, || map_to_itself(child, view.host_user))?;
        }
        step(Step::SetNotDumpable, || confine::set_dumpable(false))?;
        step(Step::SplitOffMonitor, || tell_ready.write_all(&[0]))?;
        monitor::run_in_pod(to_monitor, &supervisor_ended, host);
        // The kernel ends all other processes of the container with it.
        process::exit(0);
    }
    drop((supervisor_ended, tell_ready, to_monitor));
    if ready.read_exact(&mut [0]).is_err() {
        // The first process reports why.
        process::exit(1);
    }
    if is_emulated {
        step(Step::CreateNamespaces, || mount::unshare(CLONE_NEWNS))?;
        gvisor::build_view(view)?;
        // A gVisor that uses the node's network stack gives a new namespace none. The host sees that.
        let _ = net::raise_loopback();
        return Ok(());
    }
    // Here the view is only folders.
    view.mounts
        .iter()
        .try_for_each(|folder| step(mounts::name_of(folder), || fs::create_dir(folder.path())))
}

fn map_to_itself(process: Pid, Ids { uid, gid }: Ids) -> io::Result<()> {
    let write = |file: &str, text: String| fs::write(format!("/proc/{process}/{file}"), text);
    // An older gVisor has no such file. If a newer one needed this, the last write fails.
    let _ = write("setgroups", "deny".into());
    write("uid_map", format!("{uid} {uid} 1"))?;
    write("gid_map", format!("{gid} {gid} 1"))
}
