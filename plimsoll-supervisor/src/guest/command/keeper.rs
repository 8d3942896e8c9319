//! The parent of one command. It brokers the command's calls, and outlives all of its processes.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::broker::Broker;
use super::call_stop::CallStop;
use super::message::{ExecReport, KeeperMessage};
use super::role::Role;
use super::template::Saver;
use super::tracer::{Observer, Tracer};
use super::{confined, leftovers};
use crate::connection::Connection;
use crate::process_tree;
use crate::setup::Sandbox;
use crate::step::step;
use crate::sys::abi::{POLLIN, SIGINT, pollfd};
use crate::sys::process::{self, Pid, Usage};
use crate::sys::ptrace::{self, Event};
use crate::sys::{confine, fd};
use crate::wire::{Ending, Failure, Leftovers, SpawnError, Status, Step};

/// How long the rest of a signalled process group gets to clean up, once its first process has ended.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(3);

/// Traced threads can keep events coming for ever, so the keeper looks at its other work after this many.
const MAX_EVENTS_AT_ONCE: usize = 256;

/// The ends of a command's sockets that its keeper and its process hold.
pub(crate) struct ChildEnds {
    pub(crate) control: Connection,
    pub(crate) exec_socket: Connection,
    pub(crate) trace_socket: Option<Connection>,
}

/// Runs in a fork of the supervisor.
pub(crate) fn run(sandbox: &Sandbox, ends: ChildEnds, role: Role<'_>) -> ! {
    let ChildEnds { mut control, mut exec_socket, trace_socket } = ends;
    let mut own = vec![control.as_fd(), exec_socket.as_fd()];
    own.extend(trace_socket.as_ref().map(AsFd::as_fd));
    own.extend(sandbox.ruleset.as_ref().map(AsFd::as_fd));
    own.extend(sandbox.cgroup_files().map(AsFd::as_fd));
    own.extend(sandbox.python_to_save().map(|(file, _)| file.as_fd()));
    own.extend(sandbox.proc.as_ref().map(AsFd::as_fd));
    let layers = [&sandbox.layers.root, &sandbox.layers.grants].into_iter().flatten();
    own.extend(layers.filter(|_| role == Role::Archiver).map(AsFd::as_fd));
    // SAFETY: this fork uses only the file descriptors in `own`, and exits without returning to the
    // callers that own the others.
    #[allow(unsafe_code)]
    unsafe {
        fd::close_others(&own)
    };
    process::set_name(c"sandbox-keeper");

    match Keeper::fork_command(sandbox, &mut exec_socket, trace_socket, role) {
        Ok(keeper) => {
            drop(exec_socket);
            keeper.keep(&mut control);
        }
        Err(failure) => {
            exec_socket.send(&ExecReport::NotStarted { error: SpawnError::Setup { failure } });
            report(&mut control, Status::Killed, Duration::ZERO, Leftovers::None, false);
        }
    }
    process::exit(0)
}

struct Keeper<'a> {
    sandbox: &'a Sandbox,
    child_events: OwnedFd,
    broker: Broker<'a>,
    /// It is forked only as the command starts, so that the observed process finds no other beside it.
    tracer: Option<Tracer<'a>>,
    saver: Option<Saver<'a>>,
    /// The command's first process, and how it ended.
    command: Pid,
    ended: Option<Status>,
    has_children: bool,
    has_more_events: bool,
    keeps_daemons: bool,
    /// Why the command is to be killed, once it is.
    stop: Option<Status>,
    old_children: Option<Vec<Pid>>,
    call_stop: Option<CallStop>,
    times: Times,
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

impl<'a> Keeper<'a> {
    fn fork_command(
        sandbox: &'a Sandbox,
        exec_socket: &mut Connection,
        trace_socket: Option<Connection>,
        role: Role<'_>,
    ) -> Result<Keeper<'a>, Failure> {
        // gVisor ties such a descriptor to the process that made it, so the supervisor's cannot be used.
        let child_events = step(Step::WatchKeeperChildren, process::sigchld_fd)?;
        step(Step::BecomeSubreaper, process::set_child_subreaper)?;
        if sandbox.is_emulated() {
            step(Step::StartSession, process::setsid)?;
        }
        let (mut broker, notify_socket) = Broker::new(role.brokering(sandbox))?;
        let pair = trace_socket.as_ref().map(|_| step(Step::MakeCommandSockets, UnixStream::pair));
        let (to_command, to_tracer) = pair.transpose()?.unzip();
        let emulation = role.emulation(sandbox);
        let to_save = sandbox.python_to_save().filter(|_| role != Role::Archiver);
        if emulation.is_some() || to_save.is_some() {
            // Only a process that is born dumpable can be traced before it runs.
            step(Step::ForkCommand, || confine::set_dumpable(true))?;
        }
        let Some(command) = step(Step::ForkCommand, process::fork)? else {
            drop((trace_socket, to_command));
            confined::run(sandbox, exec_socket, notify_socket, to_tracer, role)
        };
        let mut trace_socket = trace_socket;
        if let Some(emulation) = emulation {
            let observer = || {
                let socket = trace_socket.take()?;
                Some(Observer::new(&sandbox.plan.watched, &emulation.filter, socket, false))
            };
            step(Step::SetNotDumpable, || confine::set_dumpable(false))?;
            broker.trace(
                command,
                emulation,
                (!sandbox.plan.watched.is_empty()).then_some(observer),
            );
        }
        if to_save.is_some() && emulation.is_none() {
            step(Step::SetNotDumpable, || confine::set_dumpable(false))?;
            // If the host forbids this, nothing is saved, and the host says why.
            let _ = ptrace::Options { dies_with_tracer: true, stops_at_exec: false }.seize(command);
        }
        let filter = role.filter(sandbox);
        let tracer = trace_socket.zip(to_command).map(|(to_supervisor, to_command)| Tracer {
            to_supervisor,
            to_command,
            filter,
        });
        Ok(Keeper {
            sandbox,
            child_events,
            broker,
            tracer,
            saver: to_save.map(|(file, max_bytes)| Saver::new(file, max_bytes, command)),
            command,
            ended: None,
            has_children: true,
            has_more_events: false,
            keeps_daemons: false,
            stop: None,
            old_children: None,
            call_stop: None,
            times: Times::default(),
        })
    }

    /// Returns when all of the command's processes are gone. With daemons, it reports twice.
    fn keep(mut self, control: &mut Connection) {
        while self.stop.is_none() && !self.is_over() {
            self.handle_events(control);
        }
        let status = self.ended.or(self.stop).unwrap_or(Status::Killed);
        let elapsed = self.times.started.map_or(Duration::ZERO, |started| started.elapsed());
        self.reap();
        let leftovers = match self.stop {
            None if self.has_children => leftovers::find(self.keeps_daemons),
            _ => Leftovers::None,
        };
        if leftovers == Leftovers::Kept {
            report(control, status, elapsed, Leftovers::Kept, false);
            self.times = Times::default();
            while self.stop.is_none() && self.has_children {
                self.handle_events(control);
            }
        }
        match self.broker.is_tracing() || self.saver.is_some() {
            true if !self.has_children => {}
            true => process_tree::end_traced_descendants(),
            false => process_tree::end_descendants(),
        }
        report(control, status, elapsed, leftovers, self.broker.saw_no_write());
    }

    fn is_over(&self) -> bool {
        self.ended.is_some()
            && (self.times.cleanup.is_none() || process::kill(-self.command, 0).is_err())
    }

    /// Waits for the next event or deadline, and acts on it.
    fn handle_events(&mut self, control: &mut Connection) {
        let mut pollfds =
            [pollfd::new(Some(&self.child_events), POLLIN), control.pollfd(), self.broker.pollfd()];
        let Times { backstop, interrupt, cleanup, .. } = self.times;
        let call_stop = self.call_stop.as_ref().map(CallStop::next_poll);
        let at_once = self.has_more_events.then(Instant::now);
        let next = [backstop, interrupt, cleanup, call_stop, at_once].into_iter().flatten().min();
        fd::poll(&mut pollfds, next.map(|time| time.saturating_duration_since(Instant::now())));
        let [child_events, control_events, broker_events] = pollfds.map(|entry| entry.revents);

        if child_events != 0 || self.has_more_events {
            self.reap();
        }
        if control_events != 0 {
            control.fill(false);
            while let Some(message) = control.next() {
                self.obey(message);
            }
            if control.ended() {
                self.stop = Some(Status::Killed);
            }
        }
        self.broker.handle_events(broker_events);

        let is_past = |time: &mut Instant| *time <= Instant::now();
        self.times.cleanup.take_if(is_past);
        if self.times.interrupt.take_if(is_past).is_some() && self.ended.is_none() {
            self.interrupt();
        }
        if let Some(stop) = &self.call_stop
            && (self.ended.is_some()
                || stop.poll(|processes, signal| self.signal_all(processes, signal)))
        {
            self.call_stop = None;
        }
        if self.times.backstop.take_if(is_past).is_some() {
            self.stop.get_or_insert(Status::Expired);
        }
    }

    fn reap(&mut self) {
        fd::drain_signalfd(&self.child_events);
        self.has_more_events = false;
        for _ in 0..MAX_EVENTS_AT_ONCE {
            let Ok(next) = ptrace::next_event(false) else { return self.has_children = false };
            let Some((thread, event)) = next else { return };
            if let Event::Ended(status) = event
                && thread == self.command
            {
                self.ended.get_or_insert(status);
            }
            if let Some(saver) = &mut self.saver {
                saver.see(thread, &event);
            }
            self.broker.handle_thread(thread, &event);
        }
        self.has_more_events = true;
    }

    fn obey(&mut self, message: KeeperMessage) {
        let after = |millis| Instant::now().checked_add(Duration::from_millis(millis));
        match message {
            KeeperMessage::Start { backstop_ms, keeps_daemons } => {
                self.times.started = Some(Instant::now());
                self.times.backstop = after(backstop_ms);
                self.keeps_daemons = keeps_daemons;
                if let Some(tracer) = self.tracer.take() {
                    tracer.start(self.sandbox, self.command);
                }
            }
            KeeperMessage::Kill => self.stop = Some(Status::Killed),
            // Until the first process is reaped, its id and its group's cannot be reused.
            _ if self.ended.is_some() => {}
            KeeperMessage::Interrupt { after_ms, old_children } => {
                self.times.interrupt = after(after_ms);
                self.old_children = old_children;
                // Any later time is for another call, so this one has ended by itself.
                self.call_stop.take_if(|_| after_ms > 0);
            }
            KeeperMessage::Signal { signal, foreground: Some(group) } if group != self.command => {
                let mut members = process_tree::descendants();
                members.retain(|pid| process::getpgid(*pid) == Some(group));
                self.signal_all(members, signal);
            }
            KeeperMessage::Signal { signal, .. } => {
                self.times.cleanup = Some(Instant::now() + CLEANUP_TIMEOUT);
                let _ = process::kill(-self.command, signal);
            }
        }
    }

    fn interrupt(&mut self) {
        let Some(old) = self.old_children.clone() else {
            return drop(process::kill(self.command, SIGINT));
        };
        if self.call_stop.is_none() {
            let signal_all = |processes, signal| self.signal_all(processes, signal);
            self.call_stop = Some(CallStop::begin(self.command, old, signal_all));
        }
    }

    fn signal_all(&self, processes: Vec<Pid>, signal: i32) {
        for pid in processes {
            // It may have ended. gVisor has no pidfds, but there no id can name a process of the host's.
            let _ = match self.sandbox.is_emulated() {
                true => process::kill(pid, signal),
                false => process_tree::signal_descendant(pid, signal),
            };
        }
    }
}

fn report(
    control: &mut Connection,
    status: Status,
    elapsed: Duration,
    leftovers: Leftovers,
    wrote_nothing: bool,
) {
    let Usage { cpu_us, peak_memory } = process::usage_of_children();
    let elapsed_us = elapsed.as_micros() as u64;
    control.send(&Ending { status, elapsed_us, cpu_us, peak_memory, leftovers, wrote_nothing });
}
