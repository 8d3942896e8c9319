//! The wall that the supervisor raises inside a pod. It differs by the kernel that the pod turns out to have.

use std::io;
use std::path::{Path, PathBuf};

use plimsoll_core::backend::Admitted;
use plimsoll_supervisor::landlock::{Use, ruleset_as_data};
use plimsoll_supervisor::mounts::{ALIASES, DEVICE_LINKS, DEVICES, SCRATCH, SCRATCH_ROOT, USER};
use plimsoll_supervisor::seccomp::Profile;
use plimsoll_supervisor::wire::{
    Address, Entry, LateRule, Mount, Plan, PodFacts, Rlimit, View, Wall,
};

const RLIMIT_FSIZE: u32 = 1;
const RLIMIT_CORE: u32 = 4;
const RLIMIT_NPROC: u32 = 6;
/// The first process, the relay, the supervisor and a keeper have the code's user.
const OWN_TASKS: u64 = 4;
/// A new `/dev` is built here, and then put over the pod's.
const STAGED_DEV: &str = "/dev/shm";

pub(crate) fn plan(admitted: &Admitted, facts: &PodFacts, is_gvisor: bool) -> io::Result<Plan> {
    let mut profile = Profile::isolated(false);
    // Unlike 0, a limit of 1 keeps a crash from starting the node's core dump handler.
    let mut wall =
        Wall { rlimits: vec![Rlimit { resource: RLIMIT_CORE, most: 1 }], ..Wall::default() };
    let (entry, mounts) = if is_gvisor {
        // Its scratch files never reach the node.
        profile.allow_setgid();
        let most = u64::from(admitted.limits().tasks()) + OWN_TASKS;
        wall.rlimits.push(Rlimit { resource: RLIMIT_NPROC, most });
        (Entry::EmulatedPod, gvisor_view(admitted.limits().disk(), facts))
    } else {
        match can_broker(&facts.kernel.release) {
            true => {
                let mut brokering = profile.broker_setgid();
                brokering.calls.push(profile.tie_sockets());
                wall.broker = Some(brokering);
            }
            false => profile.refuse_internet(),
        }
        (wall.landlock_rights, wall.landlock) = landlock_abi(facts).map(landlock).unzip();
        if wall.landlock.is_none() {
            // This bounds the termination log, which is a file on the node's disk.
            wall.rlimits.push(Rlimit { resource: RLIMIT_FSIZE, most: admitted.limits().disk() });
        }
        // The kubelet has made the others.
        (
            Entry::Pod,
            [SCRATCH[0], SCRATCH[1]].map(|path| Mount::Folder { path: path.into() }).into(),
        )
    };
    wall.filter = profile.compile()?;
    Ok(Plan {
        view: Some(View { host_user: USER, entry, mounts }),
        work: SCRATCH[0].into(),
        wall,
        looks_around: true,
        gateway: admitted
            .gateway()
            .map(|at| Address { ip: at.ip().to_bits(), port: at.port().into() }),
        ..Plan::default()
    })
}

/// A volume of the image's that the plan cannot close on the node's kernel, so that the code could fill the node's disk.
pub(crate) fn open_volume(facts: &PodFacts) -> Option<&Path> {
    let is_in_scratch = |volume: &&Path| scratch_folders().any(|top| volume.starts_with(top));
    image_volumes(facts).find(|volume| landlock_abi(facts).is_none() || is_in_scratch(volume))
}

fn image_volumes(facts: &PodFacts) -> impl Iterator<Item = &Path> {
    let volumes = facts.volumes.iter().map(PathBuf::as_path);
    volumes.filter(|volume| scratch_folders().all(|own| own != *volume))
}

fn scratch_folders() -> impl Iterator<Item = &'static Path> {
    ALIASES.into_iter().map(|(path, _)| path).chain([SCRATCH_ROOT]).map(Path::new)
}

/// ABI 1 would forbid moving a file from one folder to another.
pub(crate) fn landlock_abi(facts: &PodFacts) -> Option<u8> {
    Some(facts.landlock_abi).filter(|abi| *abi >= 2)
}

/// A broker can hand over a socket from Linux 5.9.
fn can_broker(release: &str) -> bool {
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    (numbers.next(), numbers.next()) >= (Some(5), Some(9))
}

/// It closes what the runtime leaves writable on the node's disk: the termination log, and an image's volumes.
fn landlock(abi: u8) -> (u64, Vec<LateRule>) {
    let mut folders = vec![("/", Use::Read), ("/proc", Use::Device), ("/dev/pts", Use::Device)];
    folders.extend(SCRATCH.map(|path| (path, Use::Write)));
    let devices = DEVICES.map(|name| format!("/dev/{name}"));
    ruleset_as_data(abi, &folders, &devices.each_ref().map(|path| (&**path, Use::Device)))
}

/// The pod's own scratch volume would be slow through gVisor's file proxy, and its `/dev` has the termination log.
/// There is no Landlock, so each of the image's volumes is covered by an empty folder.
fn gvisor_view(disk: u64, facts: &PodFacts) -> Vec<Mount> {
    let tmpfs = |path: &str, size| Mount::Tmpfs {
        path: path.into(),
        options: format!("mode=755,size={size}"),
    };
    let rebind = |path: PathBuf, source: PathBuf| Mount::Rebind { path, source, writable: true };
    let (dev, staged) = (Path::new("/dev"), Path::new(STAGED_DEV));
    let cover =
        |path: &Path| Mount::Tmpfs { path: path.into(), options: "mode=555,size=4096".into() };
    // A cover takes the mount points inside it out of view, so the deepest come first.
    let mut volumes = Vec::from_iter(image_volumes(facts));
    volumes.sort_unstable_by(|one, other| other.cmp(one));
    let mut steps = Vec::from_iter(volumes.into_iter().map(cover));
    steps.extend([Mount::Proc { path: "/proc".into(), writable: true }, tmpfs(SCRATCH_ROOT, disk)]);
    steps.extend(SCRATCH.map(|path| Mount::Folder { path: path.into() }));
    steps.push(tmpfs(STAGED_DEV, 64 << 10));
    for name in DEVICES {
        let path = staged.join(if name == "tty" { ".tty" } else { name });
        steps.push(Mount::File { path: path.clone(), content: Vec::new() });
        steps.push(rebind(path, dev.join(name)));
    }
    // The supervisor replaces this name on a gVisor that cannot open the device, so it must be no mount point.
    steps.push(Mount::Link { path: staged.join("tty"), target: ".tty".into() });
    steps.extend(
        DEVICE_LINKS
            .map(|(name, target)| Mount::Link { path: staged.join(name), target: target.into() }),
    );
    steps.extend(["pts", "shm"].map(|name| Mount::Folder { path: staged.join(name) }));
    steps.push(rebind(staged.join("pts"), dev.join("pts")));
    steps.push(rebind(dev.into(), staged.into()));
    steps.extend(ALIASES.map(|(path, source)| rebind(path.into(), source.into())));
    steps
}

#[cfg(test)]
mod tests {
    use plimsoll_supervisor::wire::Kernel;

    use super::*;

    #[test]
    fn a_volume_is_open_without_landlock_or_inside_the_scratch_space() {
        let is_open = |landlock_abi, volume: &str| {
            let kernel = Kernel { release: String::new(), version: String::new() };
            let (volumes, env) = (vec![volume.into()], Vec::new());
            let facts = PodFacts {
                kernel,
                landlock_abi,
                memory_limit: None,
                has_listeners: false,
                volumes,
                env,
            };
            open_volume(&facts).is_some()
        };
        assert!(is_open(1, "/data") && is_open(3, "/tmp/data"));
        assert!(!is_open(3, "/data") && !is_open(1, "/tmp"));
    }
}
