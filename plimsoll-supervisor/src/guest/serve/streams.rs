//! A command's standard streams: three pipes, two pipes if the outputs are merged, or a pty.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use super::input::Input;
use super::terminal::Terminal;
use crate::connection::Connection;
use crate::setup::Sandbox;
use crate::step::step;
use crate::sys::abi::{POLLIN, SO_SNDBUF, pollfd};
use crate::sys::{fd, net};
use crate::wire::{
    CHUNK, Exec, Failure, GuestMessage, OUTPUT_WINDOW, PIECE_COST, Step, WindowSize,
};

/// What a new pipe holds.
const PIPE_BYTES: usize = 64 << 10;
/// A pipe goes on reporting its end. A terminal reports it once for each Ctrl-D, and forgets one that was
/// typed before the program changed its mode.
const END_OF_INPUT_INTERVAL: Duration = Duration::from_millis(100);

/// The supervisor's ends. None of them blocks.
#[derive(Default)]
pub(crate) struct Streams {
    pub(crate) input: Input,
    outputs: [Option<File>; 2],
    pub(crate) terminal: Option<Terminal>,
    /// The cost of the output that the caller has not read yet.
    unread: usize,
    last_end_of_input: Option<Instant>,
    /// On gVisor each system call is dear, and a larger pipe takes nothing from the host's quota of them.
    may_widen: bool,
    are_widened: bool,
}

impl Streams {
    /// Also returns the command's ends.
    pub(crate) fn open(sandbox: &Sandbox, exec: &Exec) -> Result<(Streams, Vec<OwnedFd>), Failure> {
        match exec.terminal {
            Some(size) => step(Step::OpenTerminal, || Streams::on_terminal(sandbox, size)),
            None => step(Step::MakeCommandPipes, || {
                Streams::on_pipes(exec.merge_stderr, sandbox.is_emulated())
            }),
        }
    }

    fn on_pipes(is_merged: bool, may_widen: bool) -> io::Result<(Streams, Vec<OwnedFd>)> {
        let own = |end: OwnedFd| fd::set_nonblocking(&end).map(|()| File::from(end));
        let (child_stdin, stdin) = io::pipe()?;
        let (stdout, child_stdout) = io::pipe()?;
        let (stderr, child_stderr) = match is_merged {
            true => (None, child_stdout.try_clone()?),
            false => io::pipe().and_then(|(near, far)| Ok((Some(own(near.into())?), far)))?,
        };
        let streams = Streams {
            input: Input::on_pipe(own(stdin.into())?),
            outputs: [Some(own(stdout.into())?), stderr],
            may_widen,
            ..Streams::default()
        };
        Ok((streams, vec![child_stdin.into(), child_stdout.into(), child_stderr.into()]))
    }

    fn on_terminal(sandbox: &Sandbox, size: WindowSize) -> io::Result<(Streams, Vec<OwnedFd>)> {
        let mut terminal = Terminal::open(sandbox, size)?;
        let mut ends = Vec::new();
        for _ in 0..3 {
            ends.push(terminal.slave.try_clone()?.into());
        }
        if sandbox.is_emulated() {
            ends.push(terminal.add_relay()?.into());
        }
        let streams = Streams {
            input: Input::on_terminal(terminal.master.try_clone()?),
            outputs: [Some(terminal.master.try_clone()?), None],
            terminal: Some(terminal),
            ..Streams::default()
        };
        Ok((streams, ends))
    }

    pub(crate) fn credit(&mut self, cost: usize) {
        self.unread = self.unread.saturating_sub(cost);
    }

    /// For the input, and the two outputs.
    pub(crate) fn pollfds(&self) -> [pollfd; 3] {
        let output = |pipe: &Option<File>| {
            pollfd::new(pipe.as_ref().filter(|_| self.unread < OUTPUT_WINDOW), POLLIN)
        };
        [self.input.pollfd(), output(&self.outputs[0]), output(&self.outputs[1])]
    }

    /// Tells a terminal whose input has ended, if that is due. Returns how soon to call this again.
    pub(crate) fn repeat_end_of_input(&mut self) -> Option<Duration> {
        let terminal = self.terminal.as_mut().filter(|_| self.input.is_exhausted())?;
        if self.last_end_of_input.is_none_or(|last| last.elapsed() >= END_OF_INPUT_INTERVAL) {
            terminal.type_end_of_input();
            self.last_end_of_input = Some(Instant::now());
        }
        Some(END_OF_INPUT_INTERVAL)
    }

    /// Reads until the stream is empty, or the pieces have cost `budget` or more.
    pub(crate) fn pass_output(
        &mut self,
        id: u64,
        stream: usize,
        budget: usize,
        host: &mut Connection,
    ) {
        let enough = self.unread + budget;
        let empty = GuestMessage::Output { id, stderr: stream == 1, bytes: Vec::new() };
        let max = if self.are_widened { CHUNK } else { PIPE_BYTES };
        while self.unread < enough
            && let Some(count) = self.read(stream, |pipe| host.queue_from(&empty, pipe, max))
        {
            self.unread += count + PIECE_COST;
            if count == PIPE_BYTES
                && self.may_widen
                && !std::mem::replace(&mut self.are_widened, true)
            {
                // Both only make a flood quicker.
                self.outputs
                    .iter()
                    .flatten()
                    .for_each(|pipe| drop(fd::set_pipe_size(pipe, OUTPUT_WINDOW)));
                let _ = net::set_buffer_size(&*host, SO_SNDBUF, OUTPUT_WINDOW);
            }
        }
    }

    /// The command has ended and its daemons live on. They get no input, and their output goes nowhere.
    pub(crate) fn detach(&mut self) {
        self.input = Input::default();
        self.unread = 0;
        if let Some(terminal) = &mut self.terminal {
            terminal.close_relay();
        }
    }

    pub(crate) fn discard_output(&mut self, stream: usize) {
        self.read(stream, |pipe| fd::read_more(pipe, &mut Vec::new(), PIPE_BYTES));
    }

    /// The size of one piece, unless nothing waits.
    fn read(
        &mut self,
        stream: usize,
        read: impl FnOnce(&File) -> io::Result<usize>,
    ) -> Option<usize> {
        match read(self.outputs[stream].as_ref()?) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.outputs[stream] = None,
            Ok(count) => return Some(count),
        }
        None
    }
}
