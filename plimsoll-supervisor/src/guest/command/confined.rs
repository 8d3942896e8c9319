//! The process that becomes the command. It applies rlimits, Landlock and seccomp, and then waits on
//! the exec socket for a program. That socket closes at `execve`, which tells the supervisor that the
//! program has started.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use super::message::ExecReport;
use super::{exec, observe, restrict};
use crate::connection::Connection;
use crate::setup::Sandbox;
use crate::step::step;
use crate::sys::abi::{STDERR_FILENO, STDIN_FILENO, STDOUT_FILENO};
use crate::sys::{fd, process};
use crate::wire::{SpawnError, Step};

/// Runs in a fork of the keeper.
pub(crate) fn run(
    sandbox: &Sandbox,
    exec_socket: &mut Connection,
    streams: [OwnedFd; 3],
    notify_socket: Option<UnixStream>,
    observed: bool,
) -> ! {
    let connected = step(Step::ConnectStreams, || {
        let [stdin, stdout, stderr] = &streams;
        fd::dup2(stdin, STDIN_FILENO)?;
        fd::dup2(stdout, STDOUT_FILENO)?;
        fd::dup2(stderr, STDERR_FILENO)
    });
    let error = match connected.and_then(|()| restrict::apply(sandbox, notify_socket)) {
        Ok(()) => {
            if observed {
                exec_socket.send(&ExecReport::Confined {
                    observation: observe::take(sandbox.plan.looks_around),
                });
            }
            let Some(program) = exec_socket.receive() else { process::exit(1) };
            exec::attempt(&program)
        }
        Err(failure) => SpawnError::Setup { failure },
    };
    exec_socket.send(&ExecReport::NotStarted { error });
    process::exit(1)
}
