//! Confines the calling process: cgroups, user, resource limits, CPUs, Landlock and seccomp.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use super::account::Account;
use super::identity::Identity;
use super::role::Role;
use crate::setup::Sandbox;
use crate::step::step;
use crate::sys::abi::{EACCES, EBUSY, O_DIRECTORY, O_RDONLY};
use crate::sys::{self, confine, fd, process};
use crate::wire::{Failure, Step};

/// See [`Observation`](crate::wire::Observation).
#[derive(Clone, Copy, Default)]
pub(crate) struct Restricted {
    pub(super) root_closed: bool,
    pub(super) is_traced: bool,
}

/// If the filter has a broker, its listener is sent to `notify_socket`.
/// A named user's [`Identity`] is still to be finished.
pub(crate) fn apply(
    sandbox: &Sandbox,
    notify_socket: Option<UnixStream>,
    account: Option<&Account>,
) -> Result<Restricted, Failure> {
    let wall = &sandbox.plan.wall;
    join_cgroups(sandbox)?;
    if !sandbox.is_emulated() {
        step(Step::StartSession, process::setsid)?;
    }
    let lower_rlimits = || {
        wall.rlimits.iter().try_for_each(|limit| {
            step(Step::SetRlimit, || confine::lower_rlimit(limit.resource, limit.most))
        })
    };
    if let Some(identity) = Identity::of(sandbox, account) {
        if !wall.has_real_users() {
            // A user namespace counts its tasks apart. The limit that its maker had is what bounds all of them together.
            lower_rlimits()?;
        }
        step(Step::BecomeCodeUser, || identity.enter())?;
    } else if let Some(user) = sandbox.plan.user.filter(|_| sandbox.plan.stays_apart) {
        step(Step::BecomeCodeUser, || confine::become_user(user, false))?;
    }
    step(Step::TieCommandToKeeper, process::set_pdeathsig)?;
    lower_rlimits()?;
    if !wall.cpus.is_empty() {
        step(Step::SetCpuAffinity, || confine::sched_setaffinity(&wall.cpus))?;
    }
    if let Some(ruleset) = &sandbox.ruleset {
        step(Step::EnforceLandlock, || confine::landlock_restrict_self(ruleset))?;
    }
    // Once the filter is on, this would wait for the broker.
    let root_closed =
        fd::open("/", O_RDONLY | O_DIRECTORY).is_err_and(|cause| sys::errno(&cause) == EACCES);
    // Last, since it denies some of the calls above.
    let role = account.map_or(Role::Default, Role::User);
    let emulation = role.emulation(sandbox).filter(|_| {
        let mut is_traced = [0];
        notify_socket.as_ref().is_some_and(|mut keeper| keeper.read_exact(&mut is_traced).is_ok())
            && is_traced == [1]
    });
    let filter = emulation.map_or(role.filter(sandbox), |emulation| &emulation.filter);
    if !filter.is_empty() {
        step(Step::InstallSeccomp, || {
            let is_optional = wall.broker.as_ref().is_some_and(|broker| broker.is_optional);
            let installed = confine::install_seccomp_filter(filter, notify_socket.is_some());
            match (installed, notify_socket) {
                (Ok(Some(listener)), Some(notify_socket)) => {
                    fd::send_with_fds(notify_socket, &[0], &[listener]).map(drop)
                }
                (Err(cause), _) if is_optional && sys::errno(&cause) == EBUSY => {
                    confine::install_seccomp_filter(filter, false).map(drop)
                }
                (installed, _) => installed.map(drop),
            }
        })?;
    }
    Ok(Restricted { root_closed, is_traced: emulation.is_some() })
}

pub(super) fn join_cgroups(sandbox: &Sandbox) -> Result<(), Failure> {
    sandbox
        .cgroup_files()
        .try_for_each(|mut cgroup| step(Step::JoinCgroup, || cgroup.write_all(b"0")))
}
