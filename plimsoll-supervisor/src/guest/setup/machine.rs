//! The supervisor as the init of a virtual machine.

use std::ffi::CStr;
use std::fs::{self, File};
use std::time::Duration;

use super::memory::MemoryCgroup;
use super::mounts::{self, Sources};
use crate::connection::Connection;
use crate::step::step;
use crate::sys::abi::{EINVAL, MS_NODEV, MS_NOSUID, MS_RDONLY};
use crate::sys::{self, machine, mount, net, process};
use crate::wire::{
    DRIVES, Failure, GuestMessage, Ids, MODULES, Machine, Plan, SCRATCH_DRIVE, Step, VSOCK_PORT,
    View,
};

/// Brings the machine up, and waits for the host. A failure goes to the console.
pub(crate) fn boot() -> (Connection, Plan) {
    if let Err(Failure { step, errno }) = load_drivers() {
        let _ = fs::write(
            "/dev/console",
            format!("sandbox-init: cannot {step}: {}\n", sys::error(errno)),
        );
        process::exit(1);
    }
    // A snapshot is taken while it waits, and breaks the connection. Each restored copy reconnects.
    loop {
        if let Ok(mut channel) = net::connect_vsock(VSOCK_PORT).map(Connection::new) {
            channel.send(&GuestMessage::Hello { kernel: process::uname() });
            if let Some(plan) = channel.receive() {
                return (channel, plan);
            }
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn load_drivers() -> Result<(), Failure> {
    for (kind, place) in [(c"devtmpfs", "/dev"), (c"proc", "/proc"), (c"cgroup2", "/cgroup")] {
        step(Step::MountKernelFs { kind: kind.to_string_lossy().into() }, || {
            fs::create_dir_all(place)?;
            machine::mount_by_name(kind, "none", place.as_ref(), MS_NOSUID)
        })?;
    }
    let mut modules: Vec<_> =
        fs::read_dir(MODULES).into_iter().flatten().flatten().map(|e| e.path()).collect();
    modules.sort();
    for module in modules {
        step(Step::LoadModule { path: module.clone() }, || {
            machine::finit_module(&File::open(&module)?).and_then(|()| fs::remove_file(&module))
        })?;
    }
    step(Step::FindDisk, || fs::metadata("/dev/vda"))?;
    step(Step::FindVsock, || fs::metadata("/dev/vsock"))?;
    // The limit is on resident memory. By default, a small machine refuses a large address range.
    step(Step::AllowOvercommit, || fs::write("/proc/sys/vm/overcommit_memory", "1"))?;
    step(Step::EnableMemoryController, || fs::write("/cgroup/cgroup.subtree_control", "+memory"))
}

pub(crate) fn enter(view: &View, plan: &Machine, user: Ids) -> Result<MemoryCgroup, Failure> {
    // Every copy of a snapshot wakes with the same random state and the same time.
    step(Step::SeedRandomness, || {
        machine::reseed(plan.seed[..].try_into().map_err(|_| sys::error(EINVAL))?)
    })?;
    step(Step::SetClock, || machine::clock_settime(Duration::from_nanos(plan.time_ns)))?;
    for (device, place) in ["/dev/vda", "/dev/vdb"].into_iter().zip(DRIVES).take(plan.drives.into())
    {
        mount_drive(device, c"squashfs", place, MS_RDONLY)?;
    }
    if plan.has_scratch_drive {
        mount_drive("/dev/vdc", c"ext4", SCRATCH_DRIVE, 0)?;
    }
    let memory = step(Step::LimitGuestMemory, || MemoryCgroup::create(plan.memory))?;

    let sources = Sources::open(view)?;
    machine::set_fs_ids(user);
    mounts::replace_root(view, sources)?;
    step(Step::SetHostname, || mount::sethostname("sandbox"))?;
    step(Step::RaiseLoopback, net::raise_loopback).map(|()| memory)
}

fn mount_drive(device: &str, kind: &CStr, place: &str, flags: u64) -> Result<(), Failure> {
    step(Step::MountDrive { device: device.into(), kind: kind.to_string_lossy().into() }, || {
        fs::create_dir_all(place)?;
        machine::mount_by_name(kind, device, place.as_ref(), flags | MS_NOSUID | MS_NODEV)
    })
}
