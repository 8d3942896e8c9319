//! The supervisor's side of one command: its keeper, its door and its three pipes.

use std::io::{self, ErrorKind, PipeReader};

use super::input::Input;
use crate::command::keeper::{self, FarEnds};
use crate::command::message::{Greeting, Word};
use crate::connection::Link;
use crate::setup::{Memory, Sandbox};
use crate::step::step;
use crate::sys::abi::{ESRCH, POLLIN, pollfd};
use crate::sys::fd;
use crate::sys::process::{self, Pid};
use crate::wire::{
    CHUNK, Exec, Failure, GuestMessage, LAST_OUTPUT, OUTPUT_WINDOW, Observation, PIECE_COST,
    SpawnError, Step,
};

pub(crate) const WATCHES: usize = 5;

pub(crate) struct Slot {
    pub(crate) keeper: Pid,
    control: Link,
    /// Until the program has started, or has failed to.
    door: Option<Link>,
    pub(crate) input: Input,
    outputs: [Option<PipeReader>; 2],
    /// The cost of the output that the caller has not read yet.
    unread: usize,
    memory_kills: u64,
}

/// Where a slot stands after a turn.
pub(crate) enum Progress {
    Running,
    Over,
    /// The keeper died, so nothing vouches for the command's processes.
    Lost,
}

impl Slot {
    /// Opens the first slot, and waits for what its confined process sees.
    pub(crate) fn open_observed(sandbox: &Sandbox) -> Result<(Slot, Observation), Failure> {
        let mut slot = Slot::open(sandbox, true)?;
        match slot.door.as_mut().and_then(Link::receive) {
            Some(Greeting::Confined { sight }) => Ok((slot, sight)),
            Some(Greeting::NotStarted { error: SpawnError::Setup { failure } }) => Err(failure),
            _ => Err(Failure { step: Step::ReceiveObservation, errno: ESRCH }),
        }
    }

    pub(crate) fn open(sandbox: &Sandbox, observed: bool) -> Result<Slot, Failure> {
        let (mut slot, far) = step(Step::MakeCommandPipes, || {
            let ((control, far_control), (door, far_door)) = (Link::pair()?, Link::pair()?);
            let (far_in, stdin) = io::pipe()?;
            let ((stdout, far_out), (stderr, far_err)) = (io::pipe()?, io::pipe()?);
            fd::set_nonblocking(&stdin)
                .and(fd::set_nonblocking(&stdout))
                .and(fd::set_nonblocking(&stderr))?;
            let slot = Slot {
                keeper: 0,
                control,
                door: Some(door),
                input: Input::new(stdin),
                outputs: [Some(stdout), Some(stderr)],
                unread: 0,
                memory_kills: sandbox.memory.as_ref().map_or(0, Memory::kills),
            };
            let streams = [far_in.into(), far_out.into(), far_err.into()];
            Ok((slot, FarEnds { control: far_control, door: far_door, streams }))
        })?;
        let Some(keeper) = step(Step::ForkKeeper, process::fork)? else {
            keeper::run(sandbox, far, observed)
        };
        slot.keeper = keeper;
        Ok(slot)
    }

    pub(crate) fn start(&mut self, exec: &Exec, backstop_ms: u64) {
        if let Some(door) = &mut self.door {
            door.queue(exec);
            door.flush();
        }
        self.control.send(&Word::Backstop { millis: backstop_ms });
    }

    pub(crate) fn tell_keeper(&mut self, word: &Word) {
        self.control.queue(word);
        self.control.flush();
    }

    pub(crate) fn credit(&mut self, cost: usize) {
        self.unread = self.unread.saturating_sub(cost);
    }

    pub(crate) fn keeper_watch(&self) -> pollfd {
        self.control.watch()
    }

    pub(crate) fn watches(&self) -> [pollfd; WATCHES] {
        let output = |pipe: &Option<PipeReader>| {
            pollfd::new(pipe.as_ref().filter(|_| self.unread < OUTPUT_WINDOW), POLLIN)
        };
        [
            self.door.as_ref().map_or(pollfd::IGNORED, Link::watch),
            self.input.watch(),
            output(&self.outputs[0]),
            output(&self.outputs[1]),
            self.keeper_watch(),
        ]
    }

    /// Acts on what [`Slot::watches`] saw.
    pub(crate) fn turn(
        &mut self,
        id: u64,
        seen: &[pollfd],
        sandbox: &Sandbox,
        host: &mut Link,
    ) -> Progress {
        let ready = |index: usize| seen[index].revents != 0;
        if ready(4) {
            self.control.fill(false);
        }
        let ending = self.control.next();
        if (ready(0) || ending.is_some())
            && let Some(obstacle) = self.answer_door(id, host, ending.is_some())
        {
            host.queue(&GuestMessage::NotStarted { id, obstacle });
            return Progress::Over;
        }
        if ready(1) {
            self.input.write(id, host);
        }
        for stream in 0..2 {
            if ending.is_some() {
                self.read_output(id, stream, LAST_OUTPUT, host);
            } else if ready(2 + stream) {
                self.read_output(id, stream, 1, host);
            }
        }
        match ending {
            Some(mut ending) => {
                sandbox
                    .memory
                    .iter()
                    .for_each(|memory| memory.amend(&mut ending, self.memory_kills));
                let (scratch_full, input_read) =
                    (fd::is_full(&sandbox.work), self.input.bytes_read());
                host.queue(&GuestMessage::Ended { id, ending, scratch_full, input_read });
                Progress::Over
            }
            None if self.control.ended() => Progress::Lost,
            None => Progress::Running,
        }
    }

    fn answer_door(&mut self, id: u64, host: &mut Link, ended: bool) -> Option<SpawnError> {
        let door = self.door.as_mut()?;
        door.flush();
        door.fill(false);
        if let Some(Greeting::NotStarted { error: obstacle }) = door.next() {
            return Some(obstacle);
        }
        if ended || door.ended() {
            self.door = None;
            host.queue(&GuestMessage::Started { id });
        }
        None
    }

    /// Reads until the pipe is empty, or the pieces have cost `budget` or more.
    fn read_output(&mut self, id: u64, stream: usize, budget: usize, host: &mut Link) {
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
