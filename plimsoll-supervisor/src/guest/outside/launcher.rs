//! The supervisor's other job: it starts a runtime, such as runsc, inside namespaces of ours.
//!
//! It stays as their process 1. When it exits, the kernel ends the runtime's processes and drops its
//! mounts and state files, so nothing of the runtime's outlives the channel.

use std::convert::Infallible;
use std::os::unix::net::UnixStream;

use crate::command::broker::Broker;
use crate::command::restrict;
use crate::connection::Connection;
use crate::setup::Sandbox;
use crate::step::{self, step};
use crate::sys::abi::{POLLIN, STDIN_FILENO, pollfd};
use crate::sys::fd;
use crate::sys::process::{self, Reaped};
use crate::wire::{Exec, Failure, GuestMessage, Step};

/// Returns `Ok` when the runtime has ended.
pub(crate) fn run(host: &mut Connection, sandbox: &Sandbox, exec: &Exec) -> Result<(), Failure> {
    let (mut broker, notify_socket) = Broker::new(sandbox.plan.wall.broker.as_ref())?;
    let Some(runtime) = step(Step::ForkRuntime, process::fork)? else {
        let Err(failure) = become_runtime(host, sandbox, exec, notify_socket);
        host.send(&GuestMessage::Failed { failure });
        process::exit(1)
    };
    drop(notify_socket);
    loop {
        let mut pollfds = [pollfd::new(Some(&sandbox.child_events), POLLIN), broker.pollfd()];
        fd::poll(&mut pollfds, None);
        broker.handle_events(pollfds[1].revents);
        fd::drain_signalfd(&sandbox.child_events);
        while let Reaped::Child(pid, _) = process::reap(false) {
            if pid == runtime {
                return Ok(());
            }
        }
    }
}

fn become_runtime(
    host: &mut Connection,
    sandbox: &Sandbox,
    exec: &Exec,
    notify_socket: Option<UnixStream>,
) -> Result<Infallible, Failure> {
    step(Step::HandOverChannel, || fd::dup2(&*host, STDIN_FILENO))?;
    restrict::apply(sandbox, notify_socket)?;
    step(Step::ExecuteRuntime { path: exec.argv[0].clone().into() }, || {
        host.send(&GuestMessage::Launching { fail_in: step::left() });
        process::block_signals(false);
        Err(process::execve(exec.argv[0].as_ref(), &exec.argv, &exec.env))
    })
}
