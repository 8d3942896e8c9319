//! The wall around the VMM: what it sees, and what the host sees of it.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, SFlag, mknod};
use plimsoll_core::Result;
use plimsoll_core::backend::Access;
use plimsoll_supervisor::mounts::{Layout, Share, USER};
use plimsoll_supervisor::seccomp::{Profile, Test, Verdict};
use plimsoll_supervisor::wire::{Entry, Exec, Mount, Plan, View};
use plimsoll_supervisor::{Launch, confirm};

use crate::vmm::{KVM, Vmm};

const PROGRAM: &str = "/vm/firecracker";
pub(crate) const KERNEL: &str = "/vm/kernel";
pub(crate) const INITRAMFS: &str = "/vm/initramfs";
pub(crate) const IMAGE: &str = "/vm/image";
pub(crate) const GRANTS: &str = "/vm/grants";
pub(crate) const SCRATCH: &str = "/run/scratch";

/// The names in the one folder that it can write.
pub(crate) const API: &str = "api";
pub(crate) const VSOCK: &str = "vsock";
pub(crate) const SNAPSHOT: [&str; 2] = ["state", "memory"];

const LIBRARIES: [&str; 5] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"];

pub(crate) fn in_run(name: &str) -> String {
    format!("/run/{name}")
}

pub(crate) fn in_template(name: &str) -> String {
    format!("/template/{name}")
}

/// `files` are the host's, each with its place. `run` is made here, and the `scratch` drive is moved into it.
pub(crate) fn plan(
    launch: &Launch,
    vmm: &Vmm,
    run: &Path,
    files: &[(PathBuf, String)],
    scratch: Option<&Path>,
) -> io::Result<Plan> {
    let user = launch.host.code_user(&launch.admitted);
    let borrower = launch.borrower();
    DirBuilder::new().mode(0o700).create(run)?;
    if let Some(drive) = scratch {
        fs::rename(drive, run.join("scratch"))?;
    }
    let mut kvm = PathBuf::from(KVM);
    if borrower.is_some() {
        // That user is not in the kvm group, so it gets a node of its own, as with Firecracker's jailer.
        kvm = run.with_file_name("kvm");
        mknod(&kvm, SFlag::S_IFCHR, Mode::S_IRUSR | Mode::S_IWUSR, fs::metadata(KVM)?.rdev())?;
        [&kvm, run].into_iter().try_for_each(|path| chown(path, Some(user.uid), Some(user.gid)))?;
    }

    let mut layout = Layout::empty(borrower);
    for (path, source) in [(KVM, kvm), ("/dev/urandom", "/dev/urandom".into())] {
        layout.mount(Mount::Device { path: path.into(), source });
    }
    layout.mount(Mount::Proc { path: "/proc".into(), writable: false });
    layout.mount(Mount::Bind {
        path: in_run("").into(),
        source: run.into(),
        writable: true,
        lender: None,
    });
    for (path, place) in files.iter().chain([&(vmm.tool.path.clone(), PROGRAM.into())]) {
        let share = Share::follow(path, Access::ReadOnly);
        layout.place(&share.ok_or_else(|| io::Error::other(format!("{path:?} is gone")))?, place);
    }
    let libraries = LIBRARIES.iter().filter(|_| !vmm.is_static);
    layout.share(
        libraries.filter_map(|path| Share::follow(path.as_ref(), Access::ReadOnly)).collect(),
    );

    // The filter of a build for glibc allows everything.
    let mut profile = Profile::isolated(true);
    profile.when(
        libc::SYS_socket,
        [[Test::is(0, libc::AF_UNIX)]],
        Verdict::Allow,
        Verdict::Fail(libc::EACCES),
    );
    // KVM's requests.
    profile.also(libc::SYS_ioctl, [Test::masked(1, 0xff00, 0xae00)]);
    let argv = [PROGRAM, "--api-sock", &in_run(API), "--level", "Error"].map(Into::into).into();
    let mut plan = Plan {
        view: Some(View { host_user: user, entry: Entry::Isolated, mounts: layout.finish() }),
        user: Some(USER),
        work: "/".into(),
        runtime: Some(Exec { argv, ..Exec::default() }),
        ..Plan::default()
    };
    plan.wall.filter = profile.compile()?;
    Ok(plan)
}

/// Checks from the host that a confined VMM runs a guest on KVM, and describes its seccomp state.
pub(crate) fn observe(launch: &Launch, vmm: &Vmm) -> Result<String> {
    let vcpu = vcpu_status(&launch.processes());
    let shows = |name, value: &str| {
        vcpu.as_ref().and_then(|status| field(status, name)).is_some_and(|found| found == value)
    };
    let uid = launch.host.code_user(&launch.admitted).uid;
    confirm([
        (vcpu.is_some(), "the host saw no vCPU thread: this program did not start a microVM"),
        (shows("Uid:", &uid.to_string()), "the VMM ran as another user"),
        (
            shows("CapPrm:", "0000000000000000") && shows("NoNewPrivs:", "1"),
            "the VMM had privileges",
        ),
        (shows("Seccomp:", "2"), "the VMM had no seccomp filter"),
    ])?;

    let filters = |status: &str| {
        field(status, "Seccomp_filters:").and_then(|count| count.parse::<u32>().ok()).unwrap_or(0)
    };
    let added = filters(&vcpu.unwrap_or_default())
        .saturating_sub(filters(&fs::read_to_string("/proc/self/status").unwrap_or_default()));
    // The kernel shows how many filters there are, but not what they allow.
    let own = match (added > 1, vmm.is_static) {
        (false, _) => "alone",
        (true, true) => "and one of its own, which in a debug build allows everything",
        (true, false) => "and one of its own, which in a glibc build like this allows everything",
    };
    Ok(format!(
        "runs as host uid {uid}, with no capabilities, behind Plimsoll's seccomp filter {own}"
    ))
}

/// Whether none of the VMM's memory is in swap.
pub(crate) fn is_resident(processes: &[u32]) -> bool {
    vcpu_status(processes)
        .and_then(|status| field(&status, "VmSwap:"))
        .is_some_and(|size| size == "0")
}

/// Tells the VMM from the launch's other processes, which may have ended by now.
fn vcpu_status(processes: &[u32]) -> Option<String> {
    let threads = processes.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")));
    threads
        .flatten()
        .flatten()
        .flat_map(|thread| fs::read_to_string(thread.path().join("status")))
        .find(|status| status.starts_with("Name:\tfc_vcpu"))
}

fn field(status: &str, name: &str) -> Option<String> {
    Some(
        status
            .lines()
            .find_map(|line| line.strip_prefix(name))?
            .split_whitespace()
            .next()?
            .to_owned(),
    )
}

#[cfg(test)]
mod tests {
    use super::is_resident;

    #[test]
    fn a_helper_that_has_ended_does_not_count_as_memory_in_swap() {
        let mut helper = std::process::Command::new("true").spawn().unwrap();
        helper.wait().unwrap();
        let processes = [helper.id(), std::process::id()];
        assert!(!is_resident(&processes), "no VMM is among them");
        let vcpu = std::thread::Builder::new().name("fc_vcpu 0".into());
        assert!(vcpu.spawn(move || is_resident(&processes)).unwrap().join().unwrap());
    }
}
