//! The steps of a launch, and the check of what came of them.

use plimsoll_core::backend::{Access, Admitted, Instance};
use plimsoll_core::{
    Boundary, Control, Danger, Enforcement, Error, ErrorKind, Result, Setting, Tier, message,
};
use plimsoll_supervisor::landlock::{Ruleset, Use};
use plimsoll_supervisor::mounts::{self, Layout, Rules, Share};
use plimsoll_supervisor::wire::{Brokering, Entry, Mount, Observation, View};
use plimsoll_supervisor::{
    Environment, Host, Launch, TEMPLATES, WallBuilder, confirm, confirm_confined, unavailable,
};

use crate::files::{self, Scratch};
use crate::filter::{self, Needs};
use crate::{ProcessSandbox, places, view};

const CONTROLS: [Control; 16] = [
    Control::SNAPSHOTS,
    Control::FORKS,
    Control::TERMINAL,
    Control::DAEMONS,
    Control::FILE_ACCESS,
    Control::SCRATCH_ON_DISK,
    Control::SHARED_LOCKS,
    Control::MERGE_STDERR,
    Control::LIVE_GRANTS,
    Control::HOST_PYTHON,
    Control::FILESYSTEM,
    Control::NETWORK,
    Control::PROCESSES,
    Control::SYSCALLS,
    Control::READ_ONLY_GRANTS,
    Control::WRITABLE_GRANTS,
];

/// These take a keeper that can trace its command. The kernel denies the rest either way.
const WITH_TRACING: [Control; 5] = [
    Control::EGRESS,
    Control::PORTS,
    Control::HIDDEN_PATHS,
    Control::NESTED_GRANTS,
    Control::PROJECTS,
];

const UNTRACED: &str = "This host forbids ptrace, so this tier has no /tmp, /proc, ptys, sockets, file events, \
    allow-list, ports, templates or protected paths in a grant. Set the sysctl kernel.yama.ptrace_scope to 1, and run outside \
    any debugger or filter that forbids it";

/// The monitor, the supervisor, and each command's keeper.
const OWN_GENERATIONS: usize = 3;

struct ProcessWall {
    abi: u8,
    needs_tracing: bool,
}

pub(crate) async fn declare(backend: &ProcessSandbox) -> Result<Boundary> {
    let host = backend.settings.host().await?;
    landlock_abi(host)?;
    let controls = CONTROLS.into_iter().chain(WITH_TRACING).chain(TEMPLATES);
    Ok(host.declare(Tier::Process, host.kernel()).with_controls(controls, Enforcement::Enforced))
}

pub(crate) async fn open(
    backend: &ProcessSandbox,
    admitted: Admitted,
) -> Result<Box<dyn Instance>> {
    let host = backend.settings.declared_host().await?;
    Launch::open(host, admitted, ProcessWall { abi: landlock_abi(host)?, needs_tracing: false })
        .await
}

fn landlock_abi(host: &Host) -> Result<u8> {
    host.landlock.map_err(unavailable)
}

impl WallBuilder for ProcessWall {
    fn prepare(&mut self, launch: &mut Launch) -> Result<()> {
        let network = launch.admitted.allows(&Danger::HOST_NETWORK);
        if network && launch.admitted.gateway().is_some() {
            let why = message![
                "with the host's whole network, no allow-list can hold: leave out ",
                Setting::DANGER,
                " host-network"
            ];
            return Err(Error::from_message(ErrorKind::Unsupported, why));
        }
        let shares =
            launch.protect(mounts::granted(&launch.admitted)?, launch.borrower().is_some())?;
        // It loads while the rest is prepared.
        launch.start_supervisor_without_namespaces()?;
        let mut grants = files::grants(launch, &shares)?;
        let scratch = Scratch::make(launch)?;
        grants.extend(scratch.grants());
        launch.limit_commands(OWN_GENERATIONS, false)?;
        lend(launch, &shares, &scratch);

        let host_ptys = launch.admitted.allows(&Danger::HOST_PTYS);
        let confinement = launch.step("build the Landlock ruleset", |_| {
            places::confine(
                Ruleset::for_everything(self.abi, network)?,
                &grants,
                &files::devices(host_ptys),
            )
        })?;
        launch.plan.wall.landlock = Some(Vec::new());
        launch.plan.wall.pty_rights =
            Some(confinement.ruleset.later("/dev/pts", Use::Device, false).rights);
        launch.ruleset = Some(confinement.ruleset.into_descriptor());

        let needs = Needs {
            abi: self.abi,
            host_network: network,
            host_ptys,
            cpus_are_pinned: !launch.plan.wall.cpus.is_empty(),
            explains: launch.admitted.explain().is_some(),
            has_split: confinement.places.iter().any(|place| place.inode.is_some()),
        };
        self.needs_tracing = needs.has_split
            || launch.admitted.gateway().is_some()
            || launch.admitted.template().is_some();
        let filters = launch.step("compile the seccomp filter", |_| filter::compile(needs))?;
        let emulation = Some(view::plan(launch, &scratch, &shares, &grants, filters.emulating));
        launch.plan.wall.filter = filters.plain;
        launch.plan.wall.broker = Some(Brokering {
            calls: filters.calls,
            places: confinement.places,
            is_optional: false,
            emulation,
        });
        launch.plan_gateway();
        launch.plan_template()?;
        set_environment(launch, &scratch);
        launch.plan.work = scratch.work;
        Ok(())
    }

    fn observe(&self, launch: &Launch, observed: &Observation) -> Result<Boundary> {
        confirm_confined(observed, launch.host.code_user(&launch.admitted).uid)?;
        confirm([(observed.root_closed, "Landlock was not in force")])?;
        if self.needs_tracing && !observed.is_traced {
            return Err(Error::new(ErrorKind::Unsupported, UNTRACED));
        }

        let mut dangers = files::DANGERS.to_vec();
        dangers.retain(|danger| launch.admitted.allows(danger));
        let on_network = [Control::NETWORK, Control::EGRESS, Control::PORTS];
        let lost =
            dangers.contains(&Danger::HOST_NETWORK).then_some(on_network).into_iter().flatten();
        let boundary = launch
            .boundary(Tier::Process, format!("Linux {}", observed.kernel.release))
            .with_controls(CONTROLS, Enforcement::Enforced)
            .with_controls(
                WITH_TRACING.into_iter().chain(TEMPLATES).filter(|_| observed.is_traced),
                Enforcement::Enforced,
            )
            .with_controls(lost, Enforcement::Absent)
            .with_dangers(dangers)
            .with_evidence("landlock", format_args!("ABI {}, and / cannot be listed", self.abi))
            .with_evidence("seccomp", "the allow-list refused a test call")
            .with_evidence("user", format_args!("uid {}, with no capabilities", observed.uid));
        Ok(if observed.is_traced { boundary } else { boundary.with_advice(UNTRACED) })
    }
}

/// For a root caller: makes the code another user, and gives that one the grants through mounts.
fn lend(launch: &mut Launch, shares: &[Share], scratch: &Scratch) {
    let Some(user) = launch.borrower() else { return };
    // Landlock protects what is nested in a writable grant.
    let rules = Rules::of(shares);
    let is_nested = |share: &Share| {
        share.path.parent().is_some_and(|above| rules.access_at(above) == Access::Writable)
    };
    let lent = shares.iter().filter(|share| {
        share.access == Access::Writable || share.access == Access::ReadOnly && !is_nested(share)
    });
    let mut mounts = Layout::lending(lent.cloned().collect(), user);
    // In a grant that is lent, the code's own files would belong to nobody that it knows.
    if let Some(own) = scratch.work.parent()
        && mounts
            .iter()
            .any(|step| matches!(step, Mount::Bind { path, .. } if own.starts_with(path)))
    {
        mounts.push(Mount::Bind {
            path: own.into(),
            source: own.into(),
            writable: true,
            lender: None,
        });
    }
    launch.plan.user = Some(user);
    launch.plan.view =
        (!mounts.is_empty()).then_some(View { host_user: user, entry: Entry::OverHost, mounts });
}

fn set_environment(launch: &mut Launch, scratch: &Scratch) {
    let name = launch.host.name_of(launch.host.code_user(&launch.admitted));
    launch.environment = Environment::new(
        &launch.admitted,
        &[],
        &mounts::search_path(),
        name,
        &scratch.home,
        &scratch.var_tmp,
    );
    if launch.git_settings.is_empty() {
        // Without tracing, git would find the host's settings, and fail to read them.
        launch.environment.set("GIT_CONFIG_NOSYSTEM", "1");
    }
    if launch.borrower().is_some() && !launch.admitted.grants().is_empty() {
        // A grant that anyone can read is not lent, so git would distrust its owner. This holds without tracing too.
        launch.environment.add_git_setting("safe.directory=*");
    }
    launch.point_git_at_settings();
}
