//! The supervisor's other job: it starts a runtime, such as runsc, inside namespaces of ours.
//!
//! It stays as their process 1. When it exits, the kernel ends the runtime's processes and drops its
//! mounts and state files, so nothing of the runtime's outlives the channel.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::command::broker::Broker;
use crate::command::restrict;
use crate::connection::Connection;
use crate::setup::Sandbox;
use crate::step::{self, step};
use crate::sys::abi::{POLLIN, STDIN_FILENO, pollfd};
use crate::sys::fd;
use crate::sys::process::{self, Pid, Reaped};
use crate::wire::{Exec, Failure, GuestMessage, Step};

/// Returns `Ok` when the runtime has ended.
pub(crate) fn run(
    host: &mut Connection,
    sandbox: &Sandbox,
    exec: &Exec,
    mut orders: Option<Connection>,
) -> Result<(), Failure> {
    let (mut broker, notify_socket) = Broker::new(sandbox.plan.wall.broker.as_ref())?;
    let Some(runtime) = step(Step::ForkRuntime, process::fork)? else {
        let Err(failure) = become_runtime(host, sandbox, exec, notify_socket);
        host.send(&GuestMessage::Failed { failure });
        process::exit(1)
    };
    drop(notify_socket);
    let mut helper = None;
    loop {
        let from_host = orders.as_ref().map_or(pollfd::IGNORED, Connection::pollfd);
        let mut pollfds =
            [pollfd::new(Some(&sandbox.child_events), POLLIN), broker.pollfd(), from_host];
        fd::poll(&mut pollfds, None);
        broker.handle_events(pollfds[1].revents);
        if let Some(orders) = orders.as_mut().filter(|_| pollfds[2].revents != 0) {
            orders.fill(false);
            if let Some(order) = orders.next() {
                helper =
                    step(Step::ForkRuntime, || start_helper(&order, orders.take_descriptors()))?;
            }
        }
        fd::drain_signalfd(&sandbox.child_events);
        while let Reaped::Child(pid, status) = process::reap(false) {
            if pid == runtime {
                return Ok(());
            }
            if let Some(orders) = orders.as_mut().filter(|_| Some(pid) == helper) {
                orders.send(&status);
            }
        }
    }
}

/// Starts another command of the runtime's, such as `runsc checkpoint`. The descriptor is its standard input.
fn start_helper(exec: &Exec, descriptors: Vec<OwnedFd>) -> io::Result<Option<Pid>> {
    let child = process::fork()?;
    if child.is_none() {
        if descriptors.iter().all(|input| fd::dup2(input, STDIN_FILENO).is_ok()) {
            process::block_signals(false);
            process::execve(exec.argv[0].as_ref(), &exec.argv, &exec.env);
        }
        process::exit(1);
    }
    Ok(child)
}

fn become_runtime(
    host: &mut Connection,
    sandbox: &Sandbox,
    exec: &Exec,
    notify_socket: Option<UnixStream>,
) -> Result<Infallible, Failure> {
    step(Step::HandOverChannel, || fd::dup2(&*host, STDIN_FILENO))?;
    restrict::apply(sandbox, notify_socket, None)?;
    step(Step::ExecuteRuntime { path: exec.argv[0].clone().into() }, || {
        host.send(&GuestMessage::Launching { fail_in: step::left() });
        process::block_signals(false);
        Err(process::execve(exec.argv[0].as_ref(), &exec.argv, &exec.env))
    })
}
