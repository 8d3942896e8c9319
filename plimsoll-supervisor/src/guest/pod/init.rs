//! The container's command, up to the moment when it has its plan.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use super::cgroup;
use crate::connection::Connection;
use crate::sys::abi::{POLLIN, pollfd};
use crate::sys::{confine, fd, process};
use crate::wire::{GuestMessage, MAX_CALLER_SILENCE, Plan, PodFacts};

/// The state of a listening socket in `/proc/net/tcp`.
const LISTEN: &str = "0A";

/// Returns the channel, the monitor's connection and the plan, unless no caller comes.
pub(crate) fn take_plan() -> Option<(Connection, Connection, Plan)> {
    let listener = UnixListener::bind_addr(&super::address().ok()?).ok()?;
    let accept = || {
        let mut waiting = [pollfd::new(Some(&listener), POLLIN)];
        fd::poll(&mut waiting, Some(MAX_CALLER_SILENCE));
        (waiting[0].revents != 0).then_some(())?;
        Some(Connection::new(listener.accept().ok()?.0.into()))
    };
    let (mut channel, to_monitor) = (accept()?, accept()?);
    channel.send(&GuestMessage::HelloFromPod { facts: facts()? });
    channel.receive().map(|plan| (channel, to_monitor, plan))
}

fn facts() -> Option<PodFacts> {
    let listens = |table| {
        let table = fs::read_to_string(table).unwrap_or_default();
        table.lines().any(|line| line.split_whitespace().nth(3) == Some(LISTEN))
    };
    Some(PodFacts {
        kernel: process::uname(),
        landlock_abi: confine::landlock_abi(),
        memory_limit: cgroup::memory_limit(),
        has_listeners: ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().any(listens),
        env: std::env::vars_os().map(|(name, value)| [name, value].join(OsStr::new("="))).collect(),
        volumes: fs::read_to_string("/proc/self/mounts").ok()?.lines().filter_map(volume).collect(),
    })
}

fn volume(mount: &str) -> Option<PathBuf> {
    let [_, path, kind, options, ..] = Vec::from_iter(mount.split(' '))[..] else { return None };
    let path = PathBuf::from(path.replace("\\040", " "));
    let is_on_disk =
        kind != "tmpfs" && !["/dev", "/proc", "/sys"].iter().any(|top| path.starts_with(top));
    (is_on_disk && options.split(',').any(|option| option == "rw") && !path.is_file())
        .then_some(path)
}
