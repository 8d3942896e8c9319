//! Looks at the wall from inside. The host draws the conclusions.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::restrict::Restricted;
use crate::sys::abi::{AF_INET, AF_INET6, EPERM, SOCK_DGRAM, SOCK_STREAM};
use crate::sys::{self, confine, fd, net, process};
use crate::wire::{NAMESPACES, Observation, Plan, Sockets, Surroundings};

pub(crate) fn take(plan: &Plan, Restricted { root_closed, is_traced }: Restricted) -> Observation {
    Observation {
        kernel: process::uname(),
        uid: confine::getuid(),
        capabilities: confine::capabilities(),
        no_new_privileges: confine::get_no_new_privs(),
        filtered: confine::is_seccomp_filter_active(),
        root_closed,
        is_traced,
        surroundings: plan.looks_around.then(|| surroundings(plan)).flatten(),
        sockets: plan.is_for_pod().then(sockets),
    }
}

fn sockets() -> Sockets {
    let others = [(AF_INET, SOCK_DGRAM), (AF_INET6, SOCK_STREAM), (AF_INET6, SOCK_DGRAM)];
    if others.into_iter().any(|(family, kind)| net::socket(family, kind).is_ok()) {
        return Sockets::Any;
    }
    match net::socket(AF_INET, SOCK_STREAM).map(|socket| net::bind_to_device(socket, 0)) {
        Err(_) => Sockets::None,
        Ok(Err(cause)) if sys::errno(&cause) == EPERM => Sockets::Tied,
        Ok(_) => Sockets::Any,
    }
}

fn surroundings(plan: &Plan) -> Option<Surroundings> {
    let is_machine = plan.machine.is_some();
    let inode = |name| fs::metadata(format!("/proc/self/ns/{name}")).map_or(0, |found| found.ino());
    // In a machine, root sees the threads of the guest's own kernel. They have no command line.
    let is_process = |entry: &fs::DirEntry| {
        entry.file_name().as_encoded_bytes()[0].is_ascii_digit()
            && !(is_machine
                && fs::read(entry.path().join("cmdline")).is_ok_and(|line| line.is_empty()))
    };
    // In a pod, a network namespace of gVisor's can be without a network stack, and so without this file.
    let devices = fs::read_to_string("/proc/self/net/dev").ok();
    let devices = devices.or_else(|| plan.is_for_pod().then(String::new))?;
    let interfaces = devices.lines().filter_map(|line| Some(line.split_once(':')?.0.trim().into()));
    let users = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    Some(Surroundings {
        namespaces: NAMESPACES.map(inode).into(),
        boot_id: fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default(),
        root_device: fs::metadata("/").ok()?.dev(),
        processes: fs::read_dir("/proc").ok()?.flatten().filter(is_process).count() as u32,
        interfaces: interfaces.collect(),
        outer_uid: users.split_whitespace().nth(1).and_then(|uid| uid.parse().ok()),
        scratch_bytes: fs::File::open(".").map_or(0, fd::file_system_size),
    })
}
