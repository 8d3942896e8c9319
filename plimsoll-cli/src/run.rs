//! `plimsoll run`.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use clap::Args;
use plimsoll::{Child, Controller, ExecutionResult, NoteKind, Result, Stdin, Tier};
use plimsoll_core::internal::{open_ended, run_blocking};

use crate::error::failed;
use crate::exit_status::{self, StopReason};
use crate::input::Input;
use crate::os::is_same_file;
use crate::relay::Relay;
use crate::run_options::RunOptions;
use crate::signals::{self, Signals};
use crate::stdio::Stream;
use crate::terminal;
use crate::tty::{RawMode, Window};

/// How long a program gets to clean up after a signal that asks it to stop.
const STOP_GRACE_PERIOD: Duration = Duration::from_secs(3);
/// A parent such as `timeout` passes a Ctrl-C on, so one that comes this soon is the same one again.
const DUPLICATE_SIGNAL_WINDOW: Duration = Duration::from_millis(200);

#[derive(Args)]
pub(crate) struct Run {
    /// Print one JSON object, the result or the error, instead of the program's output
    #[arg(long)]
    pub(crate) json: bool,
    /// Give the program a terminal of its own, which follows this one
    #[arg(long, short)]
    tty: bool,
    #[command(flatten)]
    options: RunOptions,

    /// The program and its arguments. No shell is involved
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
    /// Without `--timeout`, it has no time limit.
    #[arg(skip)]
    is_open_ended: bool,
}

/// A program that has started.
struct Program {
    child: Child,
    stdin: Option<Stdin>,
    controller: Controller,
    /// The user's terminal, if the program has one too.
    window: Option<Window>,
}

impl Run {
    pub(crate) fn open_ended(options: RunOptions, tty: bool, program: Vec<OsString>) -> Run {
        Run { json: false, tty, options, program, is_open_ended: true }
    }

    /// Returns the exit status.
    pub(crate) async fn perform(self) -> Result<u8> {
        let streams = || Ok((Input::new()?, [Stream::stdout()?, Stream::stderr()?]));
        let (input, sinks) =
            streams().map_err(|cause| failed("use the standard streams", cause))?;
        let sandbox = self.options.sandbox.isolation.plimsoll(Tier::Container)?;
        let window = self
            .tty
            .then(Window::watch)
            .transpose()
            .map_err(|cause| failed("listen for signals", cause))?;
        let adjust = |command| if self.is_open_ended { open_ended(command) } else { command };
        let mut request = self.options.request(&self.program, self.json, adjust)?;
        if let Some(window) = &window {
            request = request.tty(window.size());
        } else if !self.json && is_same_file(sinks[0].file(), sinks[1].file()) {
            // Where both streams go to one place, only one pipe can keep their order.
            request = request.merge_stderr();
        }
        let mut signals = Signals::for_program()?;
        let mut child = tokio::select! {
            started = sandbox.spawn(request) => started?,
            signal = signals.stop() => return Ok(exit_status::interrupted(signal, "starting", self.json)),
        };

        child
            .notes()
            .iter()
            .filter(|note| note.kind == NoteKind::CHOSEN)
            .for_each(|note| terminal::note(&note.text));
        for published in child.published() {
            terminal::note(format!(
                "port {} is published at {}",
                published.port, published.address
            ));
        }
        let stdin = child.stdin();
        let (controller, child) = child.split();
        let mut program = Program { child, stdin, controller, window };

        let mut relay = Relay::new(sinks, self.options.command.max_output, self.tty);
        let raw_mode = if self.tty && !self.json { RawMode::enter() } else { Ok(None) };
        let mut stop = match raw_mode {
            Ok(_restored_last) => {
                let stop =
                    self.relay_until_exit(&mut program, &input, &mut relay, &mut signals).await;
                relay.undo_modes().await;
                stop
            }
            Err(cause) => {
                terminal::note(format!(
                    "cannot set the terminal up, so the program was stopped: {cause}"
                ));
                program.controller.kill();
                Some(StopReason::Failure)
            }
        };
        // The program has ended or been killed, so from here on a signal is meant for this process.
        let ended = tokio::select! {
            result = program.child.wait() => Ok(result),
            signal = signals.stop() => Err(signal),
        };
        sandbox.drain().await;
        let result = match ended {
            Ok(result) => result,
            Err(signal) => {
                return Ok(exit_status::interrupted(signal, "giving its files", self.json));
            }
        };
        if let Err(cause) = input.seek_past_consumed(&result) {
            terminal::note(format!("cannot move standard input past what was read: {cause}"));
            stop = stop.or(Some(StopReason::Failure));
        }
        tokio::select! {
            status = self.finish(result, &mut relay, stop) => status,
            signal = signals.stop() => Ok(exit_status::for_signal(signal)),
        }
    }

    /// Moves input, output and signals until the program ends. Returns why it was killed, if it was.
    async fn relay_until_exit(
        &self,
        Program { child, stdin, controller, window }: &mut Program,
        input: &Input,
        relay: &mut Relay,
        signals: &mut Signals,
    ) -> Option<StopReason> {
        let pass_sizes = async {
            while let Some(window) = window
                && let Some(size) = window.resized().await
            {
                controller.resize(size).expect("it has a terminal, and the size is in range");
            }
            std::future::pending().await
        };
        let pass_output = async {
            while let Some(output) = child.read().await {
                if !self.json {
                    relay.pass(output).await?;
                }
            }
            Ok(())
        };
        let stop = tokio::select! {
            biased;
            Err(cause) = input.feed(stdin) => {
                terminal::note(format!("cannot read standard input, so the program was stopped: {cause}"));
                StopReason::Failure
            }
            signal = pass_signals(signals, controller, self.tty) => StopReason::Signal(signal),
            never = pass_sizes => never,
            passed = pass_output => write_failed(passed.err()?),
        };
        controller.kill();
        // Its input stays open until it is dead, so that it never acts on half of it.
        while stdin.is_some() && child.read().await.is_some() {}
        Some(stop)
    }

    /// Prints what is left, and returns the exit status.
    async fn finish(
        &self,
        result: ExecutionResult,
        relay: &mut Relay,
        mut stop: Option<StopReason>,
    ) -> Result<u8> {
        if !self.json && stop.is_none() {
            stop = relay.finish(&result).await.err().map(write_failed);
        }
        let json = self.json;
        let globs = self.options.files.collect.clone();
        // A reader that stalls blocks this, and signals must still be heard.
        run_blocking(move || {
            result
                .notes()
                .iter()
                .filter(|note| note.kind != NoteKind::CHOSEN)
                .for_each(|note| terminal::note(&note.text));
            if json {
                terminal::print_json(&result)?;
            } else if stop != Some(StopReason::Signal(signals::SIGPIPE)) {
                exit_status::print_notes(&result, &globs);
                if let Some((saved, parent)) = result.saved_image().zip(result.image()) {
                    terminal::note(format!("saved the image {saved}, whose parent is {parent}"));
                }
            }
            Ok(exit_status::status(&result, stop))
        })
        .await
    }
}

/// Passes signals on. Returns the first that asked to stop, once its grace is over or a second one comes.
async fn pass_signals(signals: &mut Signals, program: &Controller, has_terminal: bool) -> i32 {
    loop {
        let signal = signals.next().await;
        program.signal(signal);
        // Once its terminal has hung up, nobody is left to end the program.
        if signals::asks_to_stop(signal) || has_terminal && signal == signals::SIGHUP {
            let first = Instant::now();
            let second = async {
                while !signals::asks_to_stop(signals.next().await)
                    || first.elapsed() < DUPLICATE_SIGNAL_WINDOW
                {}
            };
            let _ = tokio::time::timeout(STOP_GRACE_PERIOD, second).await;
            return signal;
        }
    }
}

fn write_failed(cause: std::io::Error) -> StopReason {
    if cause.kind() == std::io::ErrorKind::BrokenPipe {
        return StopReason::Signal(signals::SIGPIPE);
    }
    terminal::note(format!("cannot write the program's output: {cause}"));
    StopReason::Failure
}
