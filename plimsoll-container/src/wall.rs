//! The steps of a launch, and the check of what came of them.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;

use plimsoll_core::backend::{Access, Admitted, Instance};
use plimsoll_core::{
    Boundary, Control, Enforcement, Error, ErrorKind, Result, Setting, Tier, message,
};
use plimsoll_supervisor::landlock::{Ruleset, Use};
use plimsoll_supervisor::mounts::{self, Layout, Share};
use plimsoll_supervisor::wire::{Entry, Mount, NAMESPACES, Observation, View};
use plimsoll_supervisor::{
    FilterTerms, Host, Launch, TEMPLATES, WallBuilder, confirm, confirm_confined,
};

use crate::ContainerSandbox;

/// The monitor, the supervisor, and each command's keeper.
const OWN_GENERATIONS: usize = 3;

#[derive(Default)]
struct ContainerWall {
    host_namespaces: Vec<u64>,
    host_root_device: u64,
    landlock: Option<u8>,
    has_stale_grants: bool,
}

pub(crate) async fn declare(backend: &ContainerSandbox) -> Result<Boundary> {
    let host = backend.settings.host().await?;
    host.allows_namespaces()?;
    let own_count = counts_own_tasks(host).then_some(Control::TASKS);
    Ok(host
        .declare(Tier::Container, host.kernel())
        .with_controls(mounts::CONTROLS, Enforcement::Enforced)
        .with_controls([Control::SHARED_LOCKS, Control::DISK], Enforcement::Enforced)
        .with_controls([Control::USERS, Control::WRITABLE_ROOT], Enforcement::Enforced)
        .with_controls(own_count.into_iter().chain(TEMPLATES), Enforcement::Enforced))
}

pub(crate) async fn open(
    backend: &ContainerSandbox,
    admitted: Admitted,
) -> Result<Box<dyn Instance>> {
    Launch::open(backend.settings.declared_host().await?, admitted, ContainerWall::default()).await
}

/// From Linux 5.14, `RLIMIT_NPROC` counts each user namespace apart.
fn counts_own_tasks(host: &Host) -> bool {
    host.kernel_is_at_least(5, 14)
}

impl WallBuilder for ContainerWall {
    fn prepare(&mut self, launch: &mut Launch) -> Result<()> {
        let grants = launch.private_grants()?;
        // It loads while the rest is prepared.
        launch.start_supervisor(None)?;

        let host_user = launch.host.code_user(&launch.admitted);
        check_root_and_users(launch, host_user.uid)?;
        let image = launch.admitted.image().cloned();
        let mut layout = Layout::empty(launch.borrower());
        if let Some(image) = image.as_ref().filter(|_| launch.admitted.writable_root()) {
            // With `volatile`, nothing waits for a disk that no later reader has.
            layout = Layout::layered(launch.borrower(), "userxattr,volatile");
            layout.lend_image(launch.host.caller);
            layout.keep_apt_as_root(image);
        }
        layout.accounts(&launch.admitted, image.as_ref());
        // Host uid 0 needs no capability to write the kernel's settings in `/proc`.
        layout.devices(host_user.uid != 0);
        if launch.admitted.writable_root() {
            layout.insulate_grants();
        }
        let aliases = mounts::scratch_aliases(image.as_ref(), &grants);
        let on_disk = launch.scratch_on_disk()?;
        if let Some(folder) = &on_disk {
            let seen_as = aliases.iter().map(|alias| alias.path().into());
            launch.poll_scratch(
                folder.clone(),
                seen_as.chain([mounts::SCRATCH_ROOT.into()]).collect(),
            );
        }
        layout.scratch(launch.admitted.limits().disk(), on_disk, aliases);
        for step in launch.git_settings.iter().cloned() {
            layout.make(step);
        }
        layout.programs(image.as_ref(), grants.clone())?;
        let mounts = layout.finish();
        self.has_stale_grants = mounts.iter().any(|step| matches!(step, Mount::Insulate { .. }));
        launch.enter_private(View { host_user, entry: Entry::Isolated, mounts }, image.as_ref());
        launch.plan_template()?;
        launch.send_view()?;

        // The kernel exempts host uid 0 from the count.
        launch.limit_commands(
            OWN_GENERATIONS,
            counts_own_tasks(&launch.host) && host_user.uid != 0,
        )?;

        // ABI 1 would forbid moving a file from one folder to another.
        self.landlock = launch.host.landlock.ok().filter(|abi| *abi >= 2);
        if let Some(abi) = self.landlock {
            launch.step("build the Landlock ruleset", |launch| landlock(launch, abi, &grants))?;
        }
        launch.plan_filters(FilterTerms {
            cpus_are_pinned: !launch.plan.wall.cpus.is_empty(),
            refuses_fallocate: launch.admitted.scratch_on_disk(),
            brokers_setgid: true,
            users_are_real: false,
        })?;
        launch.step("look at the host's namespaces", |_| {
            let inode =
                |name| fs::metadata(format!("/proc/thread-self/ns/{name}")).map(|ns| ns.ino());
            // A kernel that lacks one of them cannot make it either, and that says more.
            self.host_namespaces = NAMESPACES.map(|name| inode(name).unwrap_or(0)).into();
            self.host_root_device = fs::metadata("/")?.dev();
            Ok(())
        })
    }

    fn observe(&self, launch: &Launch, observed: &Observation) -> Result<Boundary> {
        confirm_confined(observed, mounts::USER.uid)?;
        let around = mounts::surroundings(observed)?;
        let host_uid = launch.host.code_user(&launch.admitted).uid;
        let pairs = around.namespaces.iter().zip(&self.host_namespaces);
        let new = pairs.filter(|(inside, outside)| **inside != 0 && inside != outside).count();
        confirm([
            (new == NAMESPACES.len(), "the code would have shared a namespace with the host"),
            (
                around.root_device != self.host_root_device,
                "the code would have seen the host's root",
            ),
            (around.outer_uid == Some(host_uid), "the code would have been another host user"),
        ])?;

        let landlock = self.landlock.map_or("not used".to_owned(), |abi| format!("ABI {abi}"));
        let user = format!("uid {} (host uid {host_uid}), with no capabilities", observed.uid);
        Ok(launch
            .boundary(Tier::Container, format!("Linux {}", observed.kernel.release))
            .with_controls(mounts::CONTROLS, Enforcement::Enforced)
            .with_controls(
                [Control::SHARED_LOCKS].into_iter().chain(TEMPLATES),
                Enforcement::Enforced,
            )
            .with_controls(
                self.has_stale_grants.then_some(Control::LIVE_GRANTS),
                Enforcement::Absent,
            )
            .with_evidence("namespaces", format_args!("new: {}", NAMESPACES.join(", ")))
            .with_evidence("processes", format_args!("{} in view", around.processes))
            .with_evidence("interfaces", around.interfaces.join(", "))
            .with_evidence("landlock", landlock)
            .with_evidence("seccomp", "the allow-list refused a test call")
            .with_evidence("user", user))
    }
}

fn check_root_and_users(launch: &Launch, host_uid: u32) -> Result<()> {
    let (admitted, host) = (&launch.admitted, &launch.host);
    let why = if admitted.has_users() && host_uid == 0 {
        message![
            "code that is the host's root cannot have a user of its own here: leave out ",
            Setting::DANGER,
            " host-root"
        ]
    } else if !admitted.writable_root() {
        return Ok(());
    } else if !host.kernel_is_at_least(5, 19) {
        message!["a writable root needs Linux 5.19 on this tier: use the kernel tier"]
    } else if !admitted.scratch_on_disk() && !host.kernel_is_at_least(6, 6) {
        // An overlay marks its folders with extended attributes, which tmpfs had none of.
        message![
            "before Linux 6.6, a writable root cannot be held in memory on this tier: use ",
            Setting::SCRATCH_ON_DISK
        ]
    } else {
        return Ok(());
    };
    Err(Error::from_message(ErrorKind::Unsupported, why))
}

/// A second layer. It also closes the FIFOs, and from ABI 9 the sockets, in read-only mounts
/// that lie beneath no writable place.
///
/// Signals are not scoped: each command has its own domain, and a session's commands are peers.
fn landlock(launch: &mut Launch, abi: u8, grants: &[Share]) -> io::Result<()> {
    let ruleset = Ruleset::for_files(abi)?;
    let root = if launch.admitted.writable_root() { Use::Write } else { Use::Read };
    let mut rules = vec![ruleset.later("/", root, true)];
    rules.extend(["/dev", "/proc"].map(|path| ruleset.later(path, Use::Device, true)));
    rules.extend(mounts::SCRATCH.map(|path| ruleset.later(path, Use::Write, true)));
    let writable = grants.iter().filter(|share| share.access == Access::Writable);
    rules.extend(writable.map(|share| ruleset.later(&share.path, Use::Write, share.is_folder())));
    (launch.ruleset, launch.plan.wall.landlock) = (Some(ruleset.into_descriptor()), Some(rules));
    Ok(())
}
