//! What the supervisor does to itself, once, before any command.

mod gvisor;
mod idmap;
mod machine;
mod memory;
mod mounts;
mod namespaces;
mod pod;
mod sandbox;

use std::fs::{self, File};

pub(crate) use machine::{boot, call_host, catch_up};
pub(crate) use memory::MemoryCgroup;
use sandbox::Layers;
pub(crate) use sandbox::Sandbox;

use crate::capabilities;
use crate::connection::Connection;
use crate::loopback::Gateway;
use crate::process_tree;
use crate::step::{self, step};
use crate::sys::abi::{EBADF, EIO, EPERM, O_DIRECTORY, O_PATH, O_RDONLY, RLIMIT_NOFILE};
use crate::sys::{self, confine, fd, process};
use crate::wire::{Entry, Failure, LateRule, Plan, Step};

/// The supervisor's real uid where users are real. No image has a user with it.
const SUPERVISOR_ID: u32 = 4_000_000;

pub(crate) fn apply(
    mut plan: Plan,
    host: &mut Connection,
    to_monitor: Option<Connection>,
) -> Result<Sandbox, Failure> {
    step::fail_in(plan.fail_in);
    // A runtime may already have made this process a session's leader.
    let _ = process::setsid();
    // If the whole machine runs out of memory, the sandbox should go before its host.
    let _ = fs::write("/proc/self/oom_score_adj", "500");

    let isolated = plan.view.as_ref().is_some_and(|view| view.entry == Entry::Isolated);
    if confine::getuid() == 0 {
        // A user namespace can forbid this, and its groups are then no more than its owner's.
        match step(Step::LeaveGroups, || confine::setgroups(&[])) {
            Err(failure) if failure.errno != EPERM || plan.user.is_some() => {
                return Err(failure);
            }
            _ => {}
        }
    }
    let (mut memory, mut layers, mut proc) = (None, Layers::default(), None);
    let open_proc = || step(Step::OpenProc, || fd::open("/proc", O_PATH | O_DIRECTORY));
    let has_real_users = plan.wall.has_real_users();
    if has_real_users {
        // In a VM, the view's own is read-only, since root could write the kernel's settings there.
        proc = Some(open_proc()?);
    }
    if let Some(view) = &plan.view {
        // Each grant takes a descriptor until it is mounted.
        let usual_limit = confine::raise_rlimit(RLIMIT_NOFILE);
        let user = plan.user.unwrap_or(view.host_user);
        match (view.entry, &plan.machine) {
            (_, Some(machine)) => {
                let (cgroup, own) =
                    machine::enter(view, machine, (!has_real_users).then_some(user))?;
                (memory, layers) = (Some(cgroup), own);
            }
            (Entry::Pod | Entry::EmulatedPod, _) => pod::enter(view, host, to_monitor)?,
            (Entry::OverHost, _) => mounts::overlay_host(view)?,
            (Entry::Emulated, _) => {
                layers.root = gvisor::enter(view, (!has_real_users).then_some(user))?
            }
            _ => layers.root = namespaces::enter(view, user, host, to_monitor)?,
        }
        step(Step::RestoreOpenFileLimit, || confine::setrlimit(RLIMIT_NOFILE, &usual_limit?))?;
    }
    if plan.wall_follows {
        plan.wall = step(Step::ReceiveWall, || host.receive().ok_or(sys::error(EIO)))?;
    }
    let mut descriptors = host.take_descriptors();
    if let Some(rights) = plan.wall.landlock_rights {
        let create = || confine::landlock_create_ruleset(rights);
        descriptors.push(step(Step::CreateLandlockRuleset, create)?);
    }
    let orders = plan.takes_orders.then(|| descriptors.pop()).flatten().map(Connection::new);
    let python_file = plan.python_file.and_then(|_| descriptors.pop()).map(File::from);
    if plan.wall.users.is_some() && proc.is_none() {
        proc = Some(open_proc()?);
    }
    let ruleset = step(Step::ReceiveDescriptors, || {
        let expected = plan.wall.cgroups as usize + usize::from(plan.wall.landlock.is_some());
        if descriptors.len() != expected {
            return Err(sys::error(EBADF));
        }
        Ok(plan.wall.landlock.as_ref().and_then(|_| descriptors.pop()))
    })?;
    for LateRule { path, rights } in plan.wall.landlock.as_deref().unwrap_or_default() {
        step(Step::AddLandlockRule { path: path.clone() }, || {
            let ruleset = ruleset.as_ref().ok_or(sys::error(EBADF))?;
            confine::landlock_add_rule(ruleset, fd::open(path, O_PATH)?, *rights)
        })?;
    }

    drop_privileges(&plan, isolated)?;
    step(Step::SetNoNewPrivs, confine::set_no_new_privs)?;
    if !isolated && std::process::id() != 1 {
        step(Step::TieSupervisorToMonitor, process::set_pdeathsig)?;
    }
    step(Step::SetNotDumpable, || confine::set_dumpable(false))?;
    step(Step::TrackProcesses, || {
        process_tree::own_children()?;
        process::set_child_subreaper()
    })?;
    let child_events = step(Step::WatchSupervisorChildren, process::sigchld_fd)?;
    let work = step(Step::EnterWorkFolder { path: plan.work.clone() }, || {
        let work = fd::open(&plan.work, O_RDONLY | O_DIRECTORY)?;
        fd::fchdir(&work).map(|()| work)
    })?;
    let cgroups = descriptors.into_iter().map(File::from).collect();
    let gateway =
        plan.gateway.map(|at| step(Step::ListenForGateway, || Gateway::listen(&plan, at)));
    Ok(Sandbox {
        plan,
        work,
        cgroups,
        memory,
        ruleset,
        child_events,
        gateway: gateway.transpose()?,
        layers,
        proc,
        orders,
        python_file,
    })
}

fn drop_privileges(plan: &Plan, is_user_already: bool) -> Result<(), Failure> {
    // A runtime that is root of the new namespaces raises walls of its own there.
    if plan.runtime.is_some() && plan.user.is_some_and(|user| user.uid == 0) {
        return Ok(());
    }
    if plan.wall.has_real_users() {
        // It stays root of the sandbox's own kernel, to make each command its user.
        confine::drop_bounding_set(capabilities::ROOT);
        return step(Step::BecomeUser { uid: SUPERVISOR_ID }, || {
            confine::set_real_user(SUPERVISOR_ID)
        });
    }
    confine::drop_bounding_set(0);
    if let Some(user) = plan.user.filter(|_| !is_user_already) {
        let name = Step::BecomeUser { uid: user.uid };
        step(name, || confine::become_user(user, plan.stays_apart))?;
    }
    let put_aside = if plan.machine.is_some() { capabilities::MACHINE } else { 0 };
    step(Step::DropCapabilities, || confine::set_capabilities(0, put_aside))
}
