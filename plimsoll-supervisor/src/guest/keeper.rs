//! The parent of one command. It brokers the command's calls, and outlives all of its processes.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use crate::confined::{self, Greeting};
use crate::link::Link;
use crate::setup::Sandbox;
use crate::step::step;
use crate::sys::fd::{self, READABLE, Watch};
use crate::sys::process::{self, Pid, Reaped};
use crate::wire::{Ending, Failure, Obstacle, Status};
use crate::{broker, tree};

wire! {
    /// From the supervisor. If the supervisor is gone, that means `Kill` too.
    pub(crate) enum Word { Backstop { millis: u64 }, Interrupt, Kill }
}

/// The ends that a slot's forked processes hold.
pub(crate) struct FarEnds {
    pub(crate) control: Link,
    pub(crate) door: Link,
    pub(crate) streams: [OwnedFd; 3],
}

/// Runs in a fork of the supervisor.
pub(crate) fn run(sandbox: &Sandbox, ends: FarEnds, observed: bool) -> ! {
    let FarEnds { mut control, mut door, streams } = ends;
    let mut own = vec![control.as_fd(), door.as_fd()];
    own.extend(streams.iter().chain(&sandbox.ruleset).map(AsFd::as_fd));
    own.extend(sandbox.entrances().map(AsFd::as_fd));
    fd::close_others(&own);
    process::set_name(c"sandbox-keeper");

    // gVisor ties such a descriptor to the process that made it, so the supervisor's is no use.
    let forked = step("watch the keeper's children", process::child_events)
        .and_then(|events| Ok((events, fork_command(sandbox, &mut door, streams, observed)?)));
    let status = match forked {
        Ok((events, (command, hatch))) => {
            drop(door);
            attend(sandbox, &mut control, &events, command, hatch)
        }
        Err(failure) => {
            door.send(&Greeting::Stopped { obstacle: Obstacle::Setup { failure } });
            Status::Killed
        }
    };
    tree::end_descendants();
    let (cpu_us, peak_memory) = process::usage_of_children();
    control.send(&Ending { status, cpu_us, peak_memory });
    process::exit(0)
}

/// Also returns the socket on which the filter's listener will arrive, if there is a broker.
fn fork_command(
    sandbox: &Sandbox,
    door: &mut Link,
    streams: [OwnedFd; 3],
    observed: bool,
) -> Result<(Pid, Option<Link>), Failure> {
    step("adopt the command's orphans", process::adopt_orphans)?;
    let hatch = sandbox.plan.wall.broker.as_ref().map(|_| step("make a socket", UnixStream::pair));
    let (near, far) = hatch.transpose()?.unzip();
    match step("fork the command", process::fork)? {
        Some(command) => Ok((command, near.map(|socket| Link::new(socket.into())))),
        None => confined::run(sandbox, door, streams, far, observed),
    }
}

/// Returns when the command's first process has ended, or the command is to be killed.
fn attend(
    sandbox: &Sandbox,
    control: &mut Link,
    events: &OwnedFd,
    command: Pid,
    mut hatch: Option<Link>,
) -> Status {
    let (mut listener, mut backstop) = (None::<OwnedFd>, None::<Instant>);
    loop {
        let mut watches = [
            Watch::new(Some(events), READABLE),
            control.watch(),
            Watch::new(hatch.as_ref(), READABLE),
            Watch::new(listener.as_ref(), READABLE),
        ];
        fd::wait(&mut watches, backstop.map(|end| end.saturating_duration_since(Instant::now())));
        let [children, word, handed, call] = watches.map(|watch| watch.seen);

        if children != 0 {
            let _ = fd::read_more(events, &mut Vec::new(), 1024);
            while let Reaped::Child(pid, status) = process::reap(false) {
                if pid == command {
                    return status;
                }
            }
        }
        if word != 0 {
            control.fill(false);
            while let Some(word) = control.next() {
                match word {
                    Word::Backstop { millis } => {
                        backstop = Some(Instant::now() + Duration::from_millis(millis))
                    }
                    // It is a child that has not been reaped, so the id is still its own.
                    Word::Interrupt => drop(process::signal(command, process::SIGINT)),
                    Word::Kill => return Status::Killed,
                }
            }
            if control.ended() {
                return Status::Killed;
            }
        }
        if let Some(mut hatch) = hatch.take_if(|_| handed != 0) {
            hatch.fill(false);
            listener = hatch.take_descriptors().pop();
        }
        match (&listener, &sandbox.plan.wall.broker) {
            (Some(listener), Some(plan)) if call & READABLE != 0 => broker::serve(listener, plan),
            // No process has the filter any more.
            _ if call != 0 => listener = None,
            _ => {}
        }
        if backstop.is_some_and(|end| end <= Instant::now()) {
            return Status::Expired;
        }
    }
}
