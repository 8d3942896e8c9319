//! The parent of one command. It brokers the command's calls, and outlives all of its processes.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use super::broker::Broker;
use super::confined;
use super::message::{ExecReport, KeeperMessage};
use crate::connection::Connection;
use crate::process_tree;
use crate::setup::Sandbox;
use crate::step::step;
use crate::sys::abi::{POLLIN, SIGINT, pollfd};
use crate::sys::fd;
use crate::sys::process::{self, Pid, Reaped, Usage};
use crate::wire::{Ending, Failure, SpawnError, Status, Step};

/// How long the rest of a signalled process group gets to clean up, once its first process has ended.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(3);

/// The ends of a command's sockets and pipes that its keeper and its process hold.
pub(crate) struct ChildEnds {
    pub(crate) control: Connection,
    pub(crate) exec_socket: Connection,
    pub(crate) streams: [OwnedFd; 3],
}

/// Runs in a fork of the supervisor.
pub(crate) fn run(sandbox: &Sandbox, ends: ChildEnds, observed: bool) -> ! {
    let ChildEnds { mut control, mut exec_socket, streams } = ends;
    let mut own = vec![control.as_fd(), exec_socket.as_fd()];
    own.extend(streams.iter().chain(&sandbox.ruleset).map(AsFd::as_fd));
    own.extend(sandbox.cgroup_files().map(AsFd::as_fd));
    // SAFETY: this fork uses only the file descriptors in `own`, and exits without returning to the
    // callers that own the others.
    #[allow(unsafe_code)]
    unsafe {
        fd::close_others(&own)
    };
    process::set_name(c"sandbox-keeper");

    // gVisor ties such a descriptor to the process that made it, so the supervisor's cannot be used.
    let forked = step(Step::WatchKeeperChildren, process::sigchld_fd).and_then(|events| {
        Ok((events, fork_command(sandbox, &mut exec_socket, streams, observed)?))
    });
    let mut times = Times::default();
    let status = match forked {
        Ok((events, (command, broker))) => {
            drop(exec_socket);
            wait_for_command(&mut control, &events, command, broker, &mut times)
        }
        Err(failure) => {
            exec_socket.send(&ExecReport::NotStarted { error: SpawnError::Setup { failure } });
            Status::Killed
        }
    };
    let elapsed_us = times.started.map_or(0, |started| started.elapsed().as_micros() as u64);
    process_tree::end_descendants();
    let Usage { cpu_us, peak_memory } = process::usage_of_children();
    control.send(&Ending { status, elapsed_us, cpu_us, peak_memory });
    process::exit(0)
}

fn fork_command<'a>(
    sandbox: &'a Sandbox,
    exec_socket: &mut Connection,
    streams: [OwnedFd; 3],
    observed: bool,
) -> Result<(Pid, Broker<'a>), Failure> {
    step(Step::BecomeSubreaper, process::set_child_subreaper)?;
    let (broker, notify_socket) = Broker::new(sandbox.plan.wall.broker.as_ref())?;
    match step(Step::ForkCommand, process::fork)? {
        Some(command) => Ok((command, broker)),
        None => confined::run(sandbox, exec_socket, streams, notify_socket, observed),
    }
}

#[derive(Default)]
struct Times {
    started: Option<Instant>,
    /// When to kill the command, if the host has not.
    backstop: Option<Instant>,
    interrupt: Option<Instant>,
    /// Until when a process group that was signalled may outlive its first process.
    cleanup: Option<Instant>,
}

/// Returns when the command's first process has ended, or the command is to be killed.
fn wait_for_command(
    control: &mut Connection,
    events: &OwnedFd,
    command: Pid,
    mut broker: Broker<'_>,
    times: &mut Times,
) -> Status {
    let is_past = |time: &Instant| *time <= Instant::now();
    let after = |millis| Instant::now().checked_add(Duration::from_millis(millis));
    let mut ended = None;
    loop {
        let mut pollfds = [pollfd::new(Some(events), POLLIN), control.pollfd(), broker.pollfd()];
        let next = [times.backstop, times.interrupt, times.cleanup].into_iter().flatten().min();
        fd::poll(&mut pollfds, next.map(|time| time.saturating_duration_since(Instant::now())));
        let [child_events, control_events, broker_events] = pollfds.map(|entry| entry.revents);

        if child_events != 0 {
            fd::drain_signalfd(events);
            while let Reaped::Child(pid, status) = process::reap(false) {
                if pid == command && ended.is_none() {
                    ended = Some(status);
                }
            }
        }
        times.cleanup.take_if(|time| is_past(time));
        if let Some(status) = ended
            && (times.cleanup.is_none() || process::kill(-command, 0).is_err())
        {
            return status;
        }
        if control_events != 0 {
            control.fill(false);
            while let Some(message) = control.next() {
                match message {
                    KeeperMessage::Backstop { millis } => {
                        times.started = Some(Instant::now());
                        times.backstop = after(millis);
                    }
                    KeeperMessage::Interrupt { after_ms } => times.interrupt = after(after_ms),
                    // Until the first process is reaped, its id and its group's cannot be reused.
                    KeeperMessage::Signal { signal } if ended.is_none() => {
                        times.cleanup = Some(Instant::now() + CLEANUP_TIMEOUT);
                        let _ = process::kill(-command, signal);
                    }
                    KeeperMessage::Signal { .. } => {}
                    KeeperMessage::Kill => return ended.unwrap_or(Status::Killed),
                }
            }
            if control.ended() {
                return Status::Killed;
            }
        }
        broker.handle_events(broker_events);
        if times.interrupt.take_if(|time| is_past(time)).is_some() && ended.is_none() {
            let _ = process::kill(command, SIGINT);
        }
        if times.backstop.as_ref().is_some_and(is_past) {
            return ended.unwrap_or(Status::Expired);
        }
    }
}
