//! The process that becomes the command: it raises the wall around itself, and then waits at its
//! door for a program. The door closes at `execve`, which tells the supervisor that it started.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use super::message::Greeting;
use super::{exec, observe, wall};
use crate::connection::Link;
use crate::setup::Sandbox;
use crate::step::step;
use crate::sys::{fd, process};
use crate::wire::{SpawnError, Step};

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
    let obstacle = match connected.and_then(|()| wall::raise(sandbox, hatch)) {
        Ok(()) => {
            if observed {
                door.send(&Greeting::Confined { sight: observe::take(sandbox.plan.looks_around) });
            }
            let Some(program) = door.receive() else { process::exit(1) };
            exec::attempt(&program)
        }
        Err(failure) => SpawnError::Setup { failure },
    };
    door.send(&Greeting::NotStarted { error: obstacle });
    process::exit(1)
}
