//! The supervisor's side of one command: its keeper, its exec socket and its streams.

use std::os::fd::OwnedFd;

use super::streams::Streams;
use super::wake::WakeSocket;
use crate::command::keeper::{self, ChildEnds};
use crate::command::message::{ExecReport, KeeperMessage};
use crate::command::role::Role;
use crate::connection::Connection;
use crate::process_tree;
use crate::setup::{MemoryCgroup, Sandbox};
use crate::step::step;
use crate::sys::abi::{ESRCH, pollfd};
use crate::sys::fd;
use crate::sys::process::{self, Pid};
use crate::wire::{
    Ending, Exec, Failure, GuestMessage, LAST_OUTPUT, Leftovers, OUTPUT_WINDOW, Observation,
    SpawnError, Step,
};

pub(crate) const POLLFDS_PER_COMMAND: usize = 7;
/// More reads than it takes to empty a socket. A daemon could keep it from ever being empty.
const MAX_TRACE_READS: usize = 16;

pub(crate) struct CommandHandle {
    /// `None` once it is reaped.
    pub(crate) keeper: Option<Pid>,
    control: Connection,
    /// Until the program has started, or has failed to.
    exec_socket: Option<Connection>,
    /// From its tracer, if it has one.
    trace_socket: Option<Connection>,
    pub(crate) wake_socket: Option<WakeSocket>,
    pub(crate) streams: Streams,
    memory_kills: u64,
    /// The children that the first process had when the host marked them.
    old_children: Option<Vec<Pid>>,
    /// The command has been reported as ended, and only its daemons are left.
    pub(crate) has_ended: bool,
    start: Option<KeeperMessage>,
}

/// Where a command stands after its events are handled.
pub(crate) enum Progress {
    Running,
    Over,
    /// The keeper died, so nothing vouches for the command's processes.
    Lost,
}

impl CommandHandle {
    /// Forks the first command's processes, and waits for what the confined one sees.
    pub(crate) fn open_observed(
        sandbox: &Sandbox,
    ) -> Result<(CommandHandle, Observation), Failure> {
        let mut command = CommandHandle::open(sandbox, Role::Observed)?;
        match command.exec_socket.as_mut().and_then(Connection::receive) {
            Some(ExecReport::Confined { observation }) => Ok((command, observation)),
            Some(ExecReport::NotStarted { error: SpawnError::Setup { failure } }) => Err(failure),
            _ => Err(Failure { step: Step::ReceiveObservation, errno: ESRCH }),
        }
    }

    pub(crate) fn open(sandbox: &Sandbox, role: Role<'_>) -> Result<CommandHandle, Failure> {
        let is_traced = !sandbox.plan.watched.is_empty() && role != Role::Archiver;
        let (control, exec_socket, trace_socket, ends) = step(Step::MakeCommandSockets, || {
            let (control, far_control) = Connection::pair()?;
            let (exec_socket, far_exec_socket) = Connection::pair()?;
            let (trace_socket, far) = is_traced.then(Connection::pair).transpose()?.unzip();
            let ends =
                ChildEnds { control: far_control, exec_socket: far_exec_socket, trace_socket: far };
            Ok((control, exec_socket, trace_socket, ends))
        })?;
        let memory_kills = sandbox.memory.as_ref().map_or(0, MemoryCgroup::kills);
        let Some(keeper) = step(Step::ForkKeeper, process::fork)? else {
            keeper::run(sandbox, ends, role)
        };
        Ok(CommandHandle {
            keeper: Some(keeper),
            control,
            exec_socket: Some(exec_socket),
            trace_socket,
            wake_socket: None,
            streams: Streams::default(),
            memory_kills,
            old_children: None,
            has_ended: false,
            start: None,
        })
    }

    /// `ends` are the command's ends of its `streams`.
    pub(crate) fn start(
        &mut self,
        exec: &Exec,
        streams: Streams,
        ends: &[OwnedFd],
        backstop_ms: u64,
    ) {
        self.streams = streams;
        // First, so that the keeper knows about daemons before the command can end.
        self.control.send(
            self.start
                .insert(KeeperMessage::Start { backstop_ms, keeps_daemons: exec.keeps_daemons }),
        );
        if let Some(exec_socket) = &mut self.exec_socket {
            exec_socket.open_with(exec, ends);
        } else if let Some(wake_socket) = &mut self.wake_socket {
            // It is in its folder already.
            wake_socket.send(&Exec { cwd: None, ..exec.clone() }, ends);
        }
    }

    /// Whether it is a template's Python that waits for a command.
    pub(crate) fn can_be_woken(&mut self) -> bool {
        self.wake_socket.as_ref().is_some_and(WakeSocket::is_waiting) && {
            self.control.fill(false);
            self.control.next::<Ending>().is_none() && !self.control.ended()
        }
    }

    /// In the copy of a sandbox, the command's time and its flow control start afresh.
    pub(crate) fn restart_in_copy(&mut self) {
        self.streams.credit(usize::MAX);
        self.streams.input.forget_credit();
        if let Some(start) = self.start.clone().filter(|_| !self.has_ended) {
            self.send_to_keeper(&start);
        }
    }

    pub(crate) fn kill(&mut self) {
        self.send_to_keeper(&KeeperMessage::Kill);
    }

    /// The keeper would get to it only after the command had read its next input.
    pub(crate) fn mark_children(&mut self, sandbox: &Sandbox) {
        let find = match sandbox.plan.machine {
            Some(_) => process_tree::children_of_hidden,
            None => process_tree::children_of,
        };
        let kept = self.keeper.into_iter().flat_map(find);
        self.old_children = Some(kept.flat_map(process_tree::children_of).collect());
    }

    pub(crate) fn interrupt(&mut self, after_ms: u64) {
        let old_children = self.old_children.clone();
        self.send_to_keeper(&KeeperMessage::Interrupt { after_ms, old_children });
    }

    pub(crate) fn signal(&mut self, signal: i32) {
        let terminal = &mut self.streams.terminal;
        if !terminal.as_mut().is_some_and(|terminal| terminal.relay(signal)) {
            let foreground = terminal.as_ref().and_then(|terminal| terminal.foreground_group());
            self.send_to_keeper(&KeeperMessage::Signal { signal, foreground });
        }
    }

    fn send_to_keeper(&mut self, message: &KeeperMessage) {
        self.control.queue(message);
        self.control.flush();
    }

    pub(crate) fn keeper_pollfd(&self) -> pollfd {
        self.control.pollfd()
    }

    pub(crate) fn pollfds(&self, host: &Connection) -> [pollfd; POLLFDS_PER_COMMAND] {
        let exec_socket = self.exec_socket.as_ref().map_or(pollfd::IGNORED, Connection::pollfd);
        let [input, stdout, stderr] = self.streams.pollfds();
        // While the host is behind, the tracer waits, and so does the command.
        let trace_socket = self.trace_socket.as_ref().filter(|_| host.backlog() < OUTPUT_WINDOW);
        let trace_socket = trace_socket.map_or(pollfd::IGNORED, Connection::pollfd);
        let wake_socket = self.wake_socket.as_ref().map_or(pollfd::IGNORED, WakeSocket::pollfd);
        [exec_socket, input, stdout, stderr, self.keeper_pollfd(), trace_socket, wake_socket]
    }

    /// Acts on what [`CommandHandle::pollfds`] saw.
    pub(crate) fn handle_events(
        &mut self,
        id: u64,
        polled: &[pollfd],
        sandbox: &Sandbox,
        host: &mut Connection,
    ) -> Progress {
        let [
            exec_ready,
            input_ready,
            stdout_ready,
            stderr_ready,
            control_ready,
            trace_ready,
            wake_ready,
        ] = std::array::from_fn(|index| polled[index].revents != 0);
        if control_ready {
            self.control.fill(false);
        }
        let mut ending = self.control.next();
        if (exec_ready || ending.is_some())
            && let Some(obstacle) = self.poll_exec_socket(id, host, ending.is_some())
        {
            host.queue(&GuestMessage::NotStarted { id, obstacle });
            return Progress::Over;
        }
        if trace_ready || ending.is_some() {
            self.pass_trace(id, host);
        }
        if let Some(wake_socket) = self.wake_socket.as_mut().filter(|_| wake_ready) {
            wake_socket.flush();
        }
        if input_ready {
            self.streams.input.write(id, host);
        }
        for (stream, is_ready) in [stdout_ready, stderr_ready].into_iter().enumerate() {
            match (self.has_ended, is_ready) {
                (false, _) if ending.is_some() => {
                    self.streams.pass_output(id, stream, LAST_OUTPUT, host)
                }
                (false, true) => self.streams.pass_output(id, stream, 1, host),
                (true, true) => self.streams.discard_output(stream),
                (_, false) => {}
            }
        }
        while let Some(report) = ending {
            if !self.report_end(id, report, sandbox, host) {
                return Progress::Over;
            }
            ending = self.control.next();
        }
        if self.control.ended() { Progress::Lost } else { Progress::Running }
    }

    fn pass_trace(&mut self, id: u64, host: &mut Connection) {
        let Some(socket) = &mut self.trace_socket else { return };
        for _ in 0..MAX_TRACE_READS {
            socket.fill(false);
            let events = Vec::from_iter(std::iter::from_fn(|| socket.next()));
            if events.is_empty() {
                return;
            }
            for event in events.into_iter().filter(|_| !self.has_ended) {
                host.queue(&GuestMessage::Traced { id, event });
            }
        }
    }

    /// Returns whether the keeper stays, for the command's daemons.
    fn report_end(
        &mut self,
        id: u64,
        mut ending: Ending,
        sandbox: &Sandbox,
        host: &mut Connection,
    ) -> bool {
        if std::mem::replace(&mut self.has_ended, true) {
            host.queue(&GuestMessage::DaemonsEnded { id });
            return false;
        }
        if let Some(memory) = &sandbox.memory {
            memory.amend(&mut ending, self.memory_kills);
        }
        let has_daemons = ending.leftovers == Leftovers::Kept;
        let scratch_full = fd::is_full(&sandbox.work);
        let input_read = self.streams.input.bytes_read();
        host.queue(&GuestMessage::Ended { id, ending, scratch_full, input_read });
        self.streams.detach();
        has_daemons
    }

    fn poll_exec_socket(
        &mut self,
        id: u64,
        host: &mut Connection,
        ended: bool,
    ) -> Option<SpawnError> {
        let exec_socket = self.exec_socket.as_mut()?;
        exec_socket.flush();
        exec_socket.fill(false);
        if let Some(ExecReport::NotStarted { error }) = exec_socket.next() {
            return Some(error);
        }
        if ended || exec_socket.ended() {
            self.exec_socket = None;
            host.queue(&GuestMessage::Started { id });
        }
        None
    }
}
