//! `plimsoll run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use clap_lex::OsStrExt;
use plimsoll::options::CommandOptions;
use plimsoll::{Child, ExecutionResult, Killer, Request, Result, Tier};
use plimsoll_core::internal::run_blocking;

use crate::error::failed;
use crate::exit_status::{self, StopReason};
use crate::input::Input;
use crate::options::SandboxOptions;
use crate::os::is_same_file;
use crate::relay::Relay;
use crate::signals::{self, Signals};
use crate::stdio::Stream;
use crate::terminal;

const DEFAULT_CEILING: u64 = 1 << 30;
/// How long a program gets to clean up after a signal that asks it to stop.
const STOP_GRACE_PERIOD: Duration = Duration::from_secs(3);
/// A parent such as `timeout` passes a Ctrl-C on, so one that comes this soon is the same one again.
const DUPLICATE_SIGNAL_WINDOW: Duration = Duration::from_millis(200);

#[derive(Args)]
pub(crate) struct Run {
    /// Print one JSON object, the result or the error, instead of the program's output
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    sandbox: SandboxOptions,

    #[command(flatten)]
    command: CommandOptions,

    /// Copy a file, or a folder's contents, into the working folder
    #[arg(long, value_name = "[NAME=]HOST_PATH", help_heading = "Files")]
    copy: Vec<OsString>,
    /// Leave matching paths out of copied folders
    #[arg(long, value_name = "GLOB", requires = "copy", help_heading = "Files")]
    exclude: Vec<String>,
    /// Copy matching regular files out of the working folder, also after a failure
    #[arg(long, value_name = "GLOB", requires = "into", help_heading = "Files")]
    collect: Vec<String>,
    /// Where collected files go
    #[arg(long, value_name = "DIR", requires = "collect", help_heading = "Files")]
    into: Option<PathBuf>,

    /// The program and its arguments. No shell is involved
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

impl Run {
    /// Returns the exit status.
    pub(crate) async fn perform(self) -> Result<u8> {
        let streams = || Ok((Input::new()?, [Stream::stdout()?, Stream::stderr()?]));
        let (input, sinks) =
            streams().map_err(|cause| failed("use the standard streams", cause))?;
        let sandbox = self.sandbox.isolation.plimsoll(Tier::Container)?;
        let mut request = self.request()?;
        // Where both streams go to one place, only one pipe can keep their order.
        if !self.json && is_same_file(sinks[0].file(), sinks[1].file()) {
            request = request.merge_stderr();
        }
        let mut signals = Signals::for_program()?;
        let mut child = tokio::select! {
            started = sandbox.spawn(request) => started?,
            signal = signals.stop() => return Ok(exit_status::interrupted(signal, "starting", self.json)),
        };

        let mut relay = Relay::new(sinks, self.command.max_output);
        let mut stop = self.relay_until_exit(&mut child, &input, &mut relay, &mut signals).await;
        // The program has ended or been killed, so from here on a signal is meant for this process.
        let ended = tokio::select! {
            result = child.wait() => Ok(result),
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
        child: &mut Child,
        input: &Input,
        relay: &mut Relay,
        signals: &mut Signals,
    ) -> Option<StopReason> {
        let killer = child.killer();
        let mut stdin = child.stdin();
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
            Err(cause) = input.feed(&mut stdin) => {
                terminal::note(format!("cannot read standard input, so the program was stopped: {cause}"));
                StopReason::Failure
            }
            signal = pass_signals(signals, &killer) => StopReason::Signal(signal),
            passed = pass_output => write_failed(passed.err()?),
        };
        killer.kill();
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
        let globs = self.collect.clone();
        // A reader that stalls blocks this, and signals must still be heard.
        run_blocking(move || {
            result.notes().iter().for_each(|note| terminal::note(&note.text));
            if json {
                terminal::print_json(&result)?;
            } else if stop != Some(StopReason::Signal(signals::SIGPIPE)) {
                exit_status::print_notes(&result, &globs);
            }
            Ok(exit_status::status(&result, stop))
        })
        .await
    }

    fn request(&self) -> Result<Request> {
        let mut options = self.command.clone();
        if options.max_output.is_none() && !self.json {
            // All of it streams through, so none needs keeping.
            options.max_output = Some(0);
            if self.sandbox.isolation.policy.is_none() {
                options.output_ceiling.get_or_insert(DEFAULT_CEILING);
            }
        }
        let command = options.command(&self.program);

        let mut request = Request::from_parts(self.sandbox.spec()?, command);
        for source in &self.copy {
            request = match source.split_once("=").filter(|_| !Path::new(source).exists()) {
                Some((name, source)) => request.copy_as(name, source),
                None => request.copy(source),
            };
        }
        request = self.exclude.iter().fold(request, Request::exclude);
        request = self.collect.iter().fold(request, Request::collect);
        if let Some(folder) = &self.into {
            request = request.collect_into(folder);
        }
        Ok(request)
    }
}

/// Passes signals on. Returns the first that asked to stop, once its grace is over or a second one comes.
async fn pass_signals(signals: &mut Signals, program: &Killer) -> i32 {
    loop {
        let signal = signals.next().await;
        program.signal(signal);
        if signals::asks_to_stop(signal) {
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
