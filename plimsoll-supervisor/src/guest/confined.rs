//! The process that becomes the command: it raises the wall around itself, and then waits at its
//! door for a program. The door closes at `execve`, which tells the supervisor that it started.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::link::Link;
use crate::setup::Sandbox;
use crate::step::step;
use crate::sys::abi::EBUSY;
use crate::sys::{self, confine, fd, process};
use crate::wire::{Failure, Observation, Rlimit, SpawnError, Step};
use crate::{exec, sight};

wire! {
    /// What comes out of the door.
    pub(crate) enum Greeting { Confined { sight: Observation }, Stopped { obstacle: SpawnError } }
}

/// Runs in a fork of the keeper.
pub(crate) fn run(
    sandbox: &Sandbox,
    door: &mut Link,
    streams: [OwnedFd; 3],
    hatch: Option<UnixStream>,
    observed: bool,
) -> ! {
    let connected = step(Step::ConnectStreams, || {
        (0..).zip(&streams).try_for_each(|(number, stream)| fd::dup2(stream, number))
    });
    let obstacle = match connected.and_then(|()| raise_wall(sandbox, hatch)) {
        Ok(()) => {
            if observed {
                door.send(&Greeting::Confined { sight: sight::take(sandbox.plan.looks_around) });
            }
            let Some(program) = door.receive() else { process::exit(1) };
            exec::attempt(&program)
        }
        Err(failure) => SpawnError::Setup { failure },
    };
    door.send(&Greeting::Stopped { obstacle });
    process::exit(1)
}

pub(crate) fn raise_wall(sandbox: &Sandbox, hatch: Option<UnixStream>) -> Result<(), Failure> {
    let wall = &sandbox.plan.wall;
    for mut cgroup in sandbox.entrances() {
        step(Step::JoinCgroup, || cgroup.write_all(b"0"))?;
    }
    step(Step::StartSession, process::setsid)?;
    if let Some(user) = sandbox.plan.user.filter(|_| sandbox.plan.stays_apart) {
        step(Step::BecomeCodeUser, || confine::become_user(user, false))?;
    }
    step(Step::TieCommandToKeeper, process::set_pdeathsig)?;
    for Rlimit { resource, most } in &wall.rlimits {
        step(Step::SetRlimit, || confine::lower_rlimit(*resource, *most))?;
    }
    if !wall.cpus.is_empty() {
        step(Step::SetCpuAffinity, || confine::sched_setaffinity(&wall.cpus))?;
    }
    if let Some(ruleset) = &sandbox.ruleset {
        step(Step::EnforceLandlock, || confine::landlock_restrict_self(ruleset))?;
    }
    // Last, since it denies some of the calls above.
    if !wall.filter.is_empty() {
        step(Step::InstallSeccomp, || {
            let is_optional = wall.broker.as_ref().is_some_and(|broker| broker.is_optional);
            match (confine::install_seccomp_filter(&wall.filter, hatch.is_some()), hatch) {
                (Ok(Some(listener)), Some(hatch)) => fd::send_fd(hatch, listener),
                (Err(cause), _) if is_optional && sys::errno(&cause) == EBUSY => {
                    confine::install_seccomp_filter(&wall.filter, false).map(drop)
                }
                (installed, _) => installed.map(drop),
            }
        })?;
    }
    Ok(())
}
