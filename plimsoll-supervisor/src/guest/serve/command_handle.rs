//! The supervisor's side of one command: its keeper, its exec socket and its three pipes.

use std::io::{self, ErrorKind, PipeReader};

use super::input::Input;
use crate::command::keeper::{self, ChildEnds};
use crate::command::message::{ExecReport, KeeperMessage};
use crate::connection::Connection;
use crate::setup::{MemoryCgroup, Sandbox};
use crate::step::step;
use crate::sys::abi::{ESRCH, POLLIN, pollfd};
use crate::sys::fd;
use crate::sys::process::{self, Pid};
use crate::wire::{
    CHUNK, Exec, Failure, GuestMessage, LAST_OUTPUT, OUTPUT_WINDOW, Observation, PIECE_COST,
    SpawnError, Step,
};

pub(crate) const POLLFDS_PER_COMMAND: usize = 5;

pub(crate) struct CommandHandle {
    /// `None` once it is reaped.
    pub(crate) keeper: Option<Pid>,
    control: Connection,
    /// Until the program has started, or has failed to.
    exec_socket: Option<Connection>,
    pub(crate) input: Input,
    outputs: [Option<PipeReader>; 2],
    /// The cost of the output that the caller has not read yet.
    unread: usize,
    memory_kills: u64,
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
        let mut command = CommandHandle::open(sandbox, true)?;
        match command.exec_socket.as_mut().and_then(Connection::receive) {
            Some(ExecReport::Confined { observation }) => Ok((command, observation)),
            Some(ExecReport::NotStarted { error: SpawnError::Setup { failure } }) => Err(failure),
            _ => Err(Failure { step: Step::ReceiveObservation, errno: ESRCH }),
        }
    }

    pub(crate) fn open(sandbox: &Sandbox, observed: bool) -> Result<CommandHandle, Failure> {
        let (mut command, ends) = step(Step::MakeCommandPipes, || {
            let (control, child_control) = Connection::pair()?;
            let (exec_socket, child_exec_socket) = Connection::pair()?;
            let (child_stdin, stdin) = io::pipe()?;
            let (stdout, child_stdout) = io::pipe()?;
            let (stderr, child_stderr) = io::pipe()?;
            fd::set_nonblocking(&stdin)?;
            fd::set_nonblocking(&stdout)?;
            fd::set_nonblocking(&stderr)?;
            let command = CommandHandle {
                keeper: None,
                control,
                exec_socket: Some(exec_socket),
                input: Input::new(stdin),
                outputs: [Some(stdout), Some(stderr)],
                unread: 0,
                memory_kills: sandbox.memory.as_ref().map_or(0, MemoryCgroup::kills),
            };
            let streams = [child_stdin.into(), child_stdout.into(), child_stderr.into()];
            Ok((
                command,
                ChildEnds { control: child_control, exec_socket: child_exec_socket, streams },
            ))
        })?;
        let Some(keeper) = step(Step::ForkKeeper, process::fork)? else {
            keeper::run(sandbox, ends, observed)
        };
        command.keeper = Some(keeper);
        Ok(command)
    }

    pub(crate) fn start(&mut self, exec: &Exec, backstop_ms: u64) {
        if let Some(exec_socket) = &mut self.exec_socket {
            exec_socket.queue(exec);
            exec_socket.flush();
        }
        self.control.send(&KeeperMessage::Backstop { millis: backstop_ms });
    }

    pub(crate) fn send_to_keeper(&mut self, message: &KeeperMessage) {
        self.control.queue(message);
        self.control.flush();
    }

    pub(crate) fn credit(&mut self, cost: usize) {
        self.unread = self.unread.saturating_sub(cost);
    }

    pub(crate) fn keeper_pollfd(&self) -> pollfd {
        self.control.pollfd()
    }

    pub(crate) fn pollfds(&self) -> [pollfd; POLLFDS_PER_COMMAND] {
        let output = |pipe: &Option<PipeReader>| {
            pollfd::new(pipe.as_ref().filter(|_| self.unread < OUTPUT_WINDOW), POLLIN)
        };
        [
            self.exec_socket.as_ref().map_or(pollfd::IGNORED, Connection::pollfd),
            self.input.pollfd(),
            output(&self.outputs[0]),
            output(&self.outputs[1]),
            self.keeper_pollfd(),
        ]
    }

    /// Acts on what [`CommandHandle::pollfds`] saw.
    pub(crate) fn handle_events(
        &mut self,
        id: u64,
        polled: &[pollfd],
        sandbox: &Sandbox,
        host: &mut Connection,
    ) -> Progress {
        let [exec_ready, input_ready, stdout_ready, stderr_ready, control_ready] =
            std::array::from_fn(|index| polled[index].revents != 0);
        if control_ready {
            self.control.fill(false);
        }
        let ending = self.control.next();
        if (exec_ready || ending.is_some())
            && let Some(obstacle) = self.poll_exec_socket(id, host, ending.is_some())
        {
            host.queue(&GuestMessage::NotStarted { id, obstacle });
            return Progress::Over;
        }
        if input_ready {
            self.input.write(id, host);
        }
        for (stream, is_ready) in [stdout_ready, stderr_ready].into_iter().enumerate() {
            if ending.is_some() {
                self.read_output(id, stream, LAST_OUTPUT, host);
            } else if is_ready {
                self.read_output(id, stream, 1, host);
            }
        }
        match ending {
            Some(mut ending) => {
                if let Some(memory) = &sandbox.memory {
                    memory.amend(&mut ending, self.memory_kills);
                }
                let scratch_full = fd::is_full(&sandbox.work);
                let input_read = self.input.bytes_read();
                host.queue(&GuestMessage::Ended { id, ending, scratch_full, input_read });
                Progress::Over
            }
            None if self.control.ended() => Progress::Lost,
            None => Progress::Running,
        }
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

    /// Reads until the pipe is empty, or the pieces have cost `budget` or more.
    fn read_output(&mut self, id: u64, stream: usize, budget: usize, host: &mut Connection) {
        let enough = self.unread + budget;
        while let Some(pipe) = self.outputs[stream].as_ref().filter(|_| self.unread < enough) {
            let mut bytes = Vec::new();
            match fd::read_more(pipe, &mut bytes, CHUNK / 4) {
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return,
                Ok(0) | Err(_) => self.outputs[stream] = None,
                Ok(count) => {
                    self.unread += count + PIECE_COST;
                    host.queue(&GuestMessage::Output { id, stderr: stream == 1, bytes });
                }
            }
        }
    }
}
