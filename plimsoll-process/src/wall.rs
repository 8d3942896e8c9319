//! The steps of a launch, and the check of what came of them.

use plimsoll_core::backend::{Admitted, Instance};
use plimsoll_core::{Boundary, Control, Danger, Enforcement, Result, Tier};
use plimsoll_supervisor::mounts::{self, Layout};
use plimsoll_supervisor::wire::{Brokering, Entry, Observation, View};
use plimsoll_supervisor::{
    Environment, Host, Launch, WallBuilder, confirm, confirm_confined, unavailable,
};

use crate::{ProcessSandbox, files, filter};

const CONTROLS: [Control; 16] = [
    Control::SNAPSHOTS,
    Control::FORKS,
    Control::TERMINAL,
    Control::DAEMONS,
    Control::FILE_ACCESS,
    Control::DISK_SCRATCH,
    Control::SHARED_LOCKS,
    Control::MERGED_OUTPUT,
    Control::LIVE_GRANTS,
    Control::HOST_PYTHON,
    Control::FILESYSTEM,
    Control::NETWORK,
    Control::PROCESSES,
    Control::SYSCALLS,
    Control::READ_ONLY_GRANTS,
    Control::WRITABLE_GRANTS,
];

/// The monitor, the supervisor, and each command's keeper.
const OWN_GENERATIONS: usize = 3;

struct ProcessWall {
    abi: u8,
}

pub(crate) async fn declare(backend: &ProcessSandbox) -> Result<Boundary> {
    let host = backend.settings.host().await?;
    landlock_abi(host)?;
    Ok(host.declare(Tier::Process, host.kernel()).with_controls(CONTROLS, Enforcement::Enforced))
}

pub(crate) async fn open(
    backend: &ProcessSandbox,
    admitted: Admitted,
) -> Result<Box<dyn Instance>> {
    let host = backend.settings.host().await?;
    Launch::open(host, admitted, ProcessWall { abi: landlock_abi(host)? }).await
}

fn landlock_abi(host: &Host) -> Result<u8> {
    host.landlock.map_err(unavailable)
}

impl WallBuilder for ProcessWall {
    fn prepare(&mut self, launch: &mut Launch) -> Result<()> {
        let grants = mounts::granted(&launch.admitted)?;
        // It loads while the rest is prepared.
        launch.start_supervisor_without_namespaces()?;
        let mut rules = files::rules(launch, &grants)?;

        let user = launch.host.code_user(&launch.admitted);
        let folder = launch.scratch_folder()?;
        let scratch = ["work", "home", "tmp"].map(|name| folder.join(name));
        launch.step("make the scratch folders", |launch| {
            scratch.iter().try_for_each(|path| launch.make_own_folder(path))
        })?;
        rules.extend(scratch.iter().cloned().map(files::writable));
        launch.poll_scratch(folder.clone(), vec![folder]);
        launch.limit_commands(OWN_GENERATIONS, false)?;

        if launch.borrower().is_some() {
            let mounts = Layout::lending(grants, user);
            launch.plan.user = Some(user);
            launch.plan.view = (!mounts.is_empty()).then_some(View {
                host_user: user,
                entry: Entry::OverHost,
                mounts,
            });
        }

        let network = launch.admitted.allows(&Danger::HOST_NETWORK);
        let (ruleset, pty_rights) = launch
            .step("build the Landlock ruleset", |_| files::ruleset(self.abi, network, &rules))?;
        launch.ruleset = Some(ruleset);
        launch.plan.wall.landlock = Some(Vec::new());
        launch.plan.wall.pty_rights = Some(pty_rights);

        let (profile, calls) =
            filter::profile(self.abi, network, !launch.plan.wall.cpus.is_empty());
        launch.plan.wall.filter =
            launch.step("compile the seccomp filter", |_| profile.compile())?;
        launch.plan.wall.broker =
            Some(Brokering { calls, writable: files::changeable(rules), is_optional: false });

        let name = launch.host.name_of(user);
        let [work, home, temporary] = scratch;
        launch.environment = Environment::new(&launch.admitted, &[], name, &home, &temporary);
        // A file that exists and cannot be read is fatal to git.
        launch.environment.set("GIT_CONFIG_NOSYSTEM", "1");
        if launch.borrower().is_some() && !launch.admitted.grants().is_empty() {
            // A grant that anyone can read is not lent, so git would distrust its owner.
            launch.environment.set("GIT_CONFIG_PARAMETERS", "'safe.directory=*'");
        }
        launch.plan.work = work;
        Ok(())
    }

    fn observe(&self, launch: &Launch, observed: &Observation) -> Result<Boundary> {
        confirm_confined(observed, launch.host.code_user(&launch.admitted).uid)?;
        confirm([(observed.root_closed, "Landlock was not in force")])?;

        let mut dangers = files::DANGERS.to_vec();
        dangers.retain(|danger| launch.admitted.allows(danger));
        let network = dangers.contains(&Danger::HOST_NETWORK).then_some(Control::NETWORK);
        Ok(launch
            .boundary(Tier::Process, format!("Linux {}", observed.kernel.release))
            .with_controls(CONTROLS, Enforcement::Enforced)
            .with_controls(network, Enforcement::Absent)
            .with_dangers(dangers)
            .with_evidence("landlock", format_args!("ABI {}, and / cannot be listed", self.abi))
            .with_evidence("seccomp", "the allow-list refused a test call")
            .with_evidence("user", format_args!("uid {}, with no capabilities", observed.uid)))
    }
}
