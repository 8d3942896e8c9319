//! The supervisor as the init of a virtual machine.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::time::Duration;

use super::memory::MemoryCgroup;
use super::mounts::{self, Sources};
use super::sandbox::Layers;
use crate::connection::Connection;
use crate::step::step;
use crate::sys::abi::{EINVAL, MS_NODEV, MS_NOSUID, MS_RDONLY};
use crate::sys::{self, machine, mount, net, process};
use crate::wire::{
    CHANGEABLE_GRANTS, DRIVES, Failure, GuestMessage, Ids, MODULES, Machine, Plan, SCRATCH_DRIVE,
    Step, VSOCK_PORT, View, Wire,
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
    call_host(&GuestMessage::Hello { kernel: process::uname() })
}

/// Connects to the host until it answers `greeting`.
pub(crate) fn call_host<T: Wire>(greeting: &GuestMessage) -> (Connection, T) {
    // A snapshot is taken while it waits, and breaks the connection. Each restored copy reconnects.
    loop {
        if let Ok(mut channel) = net::connect_vsock(VSOCK_PORT).map(Connection::new) {
            channel.send(greeting);
            if let Some(answer) = channel.receive() {
                return (channel, answer);
            }
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn load_drivers() -> Result<(), Failure> {
    for (kind, place) in [(c"devtmpfs", "/dev"), (c"proc", "/proc"), (c"cgroup2", "/cgroup")] {
        step(Step::MountKernelFs { kind: kind.to_string_lossy().into() }, || {
            fs::create_dir_all(place)?;
            machine::mount_by_name(kind, "none", place.as_ref(), MS_NOSUID, "")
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

/// Every copy of a snapshot wakes with the same random state and the same time.
pub(crate) fn catch_up(seed: Option<&[u8]>, time_ns: u64) -> Result<(), Failure> {
    if let Some(seed) = seed {
        step(Step::SeedRandomness, || {
            machine::reseed(seed.try_into().map_err(|_| sys::error(EINVAL))?)
        })?;
    }
    step(Step::SetClock, || machine::clock_settime(Duration::from_nanos(time_ns)))
}

/// What the view makes belongs to `owner`, or else to root.
pub(super) fn enter(
    view: &View,
    plan: &Machine,
    owner: Option<Ids>,
) -> Result<(MemoryCgroup, Layers), Failure> {
    catch_up(Some(&plan.seed), plan.time_ns)?;
    for (device, place) in ["/dev/vda", "/dev/vdb"].into_iter().zip(DRIVES).take(plan.drives.into())
    {
        mount_drive(device, c"squashfs", place, MS_RDONLY)?;
    }
    if plan.has_scratch_drive {
        mount_drive("/dev/vdc", c"ext4", SCRATCH_DRIVE, 0)?;
    }
    let memory = step(Step::LimitGuestMemory, || MemoryCgroup::create(plan.memory))?;
    if let Some(count) = plan.max_tasks {
        step(Step::LimitGuestTasks, || {
            fs::write("/cgroup/cgroup.subtree_control", "+pids")?;
            fs::write("/cgroup/code/pids.max", count.to_string())
        })?;
    }
    let grants = plan
        .grant_changes
        .map(|size| step(Step::LayerGrants, || layer_grants(size)))
        .transpose()?;

    let sources = Sources::open(view)?;
    if let Some(owner) = owner {
        machine::set_fs_ids(owner);
    }
    let root = mounts::replace_root(view, sources)?;
    step(Step::SetHostname, || mount::sethostname("sandbox"))?;
    step(Step::RaiseLoopback, net::raise_loopback).map(|()| (memory, Layers { root, grants }))
}

/// Returns the layer that takes the changes.
fn layer_grants(size: u64) -> io::Result<File> {
    const TOP: &str = "/drives/changes";
    let flags = MS_NOSUID | MS_NODEV;
    [TOP, CHANGEABLE_GRANTS].into_iter().try_for_each(fs::create_dir_all)?;
    machine::mount_by_name(c"tmpfs", "none", TOP.as_ref(), flags, &format!("size={size}"))?;
    let [upper, work] = ["upper", "work"].map(|name| format!("{TOP}/{name}"));
    [&upper, &work].into_iter().try_for_each(fs::create_dir)?;
    // With a redirect or a copy of the metadata alone, the layer would not hold the whole change.
    let options = format!(
        "lowerdir={},upperdir={upper},workdir={work},redirect_dir=off,metacopy=off,index=off",
        DRIVES[1]
    );
    machine::mount_by_name(c"overlay", "none", CHANGEABLE_GRANTS.as_ref(), flags, &options)?;
    File::open(upper)
}

fn mount_drive(device: &str, kind: &CStr, place: &str, flags: u64) -> Result<(), Failure> {
    step(Step::MountDrive { device: device.into(), kind: kind.to_string_lossy().into() }, || {
        fs::create_dir_all(place)?;
        machine::mount_by_name(kind, device, place.as_ref(), flags | MS_NOSUID | MS_NODEV, "")
    })
}
