//! `plimsoll run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use plimsoll::{Command, Request, Result, Tier};
use plimsoll_core::internal::units;

use crate::options::SandboxOptions;
use crate::os::{interruption, split};
use crate::relay::{self, Relay};
use crate::{terminal, verdict};

const DEFAULT_CEILING: u64 = 1 << 30;
const SIGPIPE: i32 = 13;

#[derive(Args)]
pub(crate) struct Run {
    /// Print one JSON object, the result or the error, instead of the program's output
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    sandbox: SandboxOptions,

    /// Elapsed time [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = units::time, help_heading = "Limits")]
    timeout: Option<Duration>,
    /// Keep only the head and tail of each stream, this much in all [default with --json: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size, help_heading = "Limits")]
    max_output: Option<u64>,
    /// End the run when one stream passes this much [default: 1GiB, or 64 times --max-output]
    #[arg(long, value_name = "SIZE", value_parser = units::size, help_heading = "Limits")]
    output_ceiling: Option<u64>,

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
        let (sandbox, request) = (self.sandbox.walls.plimsoll(Tier::Container)?, self.request()?);
        self.sandbox.doubts().for_each(terminal::note);
        let mut interrupted = std::pin::pin!(interruption()?);
        let mut child = tokio::select! {
            started = sandbox.spawn(request) => started?,
            signal = &mut interrupted => return Ok(verdict::interrupted_early(signal, self.json)),
        };
        tokio::spawn(relay::feed(child.stdin()));

        let mut relay = Relay::new(self.max_output);
        let stopped_by = tokio::select! {
            relayed = async {
                while let Some(output) = child.read().await {
                    if !self.json {
                        relay.pass(output).await?;
                    }
                }
                std::io::Result::Ok(())
            } => relayed.err().map(|cause| {
                if cause.kind() != std::io::ErrorKind::BrokenPipe {
                    terminal::note(format!("cannot write the program's output: {cause}"));
                }
                SIGPIPE
            }),
            signal = &mut interrupted => Some(signal),
        };
        stopped_by.inspect(|_| child.kill());
        let result = child.wait().await;
        sandbox.drain().await;

        if self.json {
            terminal::print_json(&result)?;
        } else if stopped_by != Some(SIGPIPE) {
            if stopped_by.is_none() {
                tokio::select! {
                    // The reader has all that it wanted.
                    _ = relay.finish(&result) => {}
                    _ = interrupted => {}
                }
            }
            verdict::comment(&result, &self.collect);
        }
        Ok(verdict::status(&result, stopped_by))
    }

    fn request(&self) -> Result<Request> {
        let mut words = self.program.iter();
        let mut command = Command::new(words.next().cloned().unwrap_or_default()).args(words);
        command = self.timeout.into_iter().fold(command, Command::timeout);
        command = match self.max_output {
            Some(bytes) => command.max_output(bytes),
            None if self.json => command,
            // All of it streams through, so none needs keeping.
            None if self.sandbox.walls.policy.is_some() => command.max_output(0),
            None => command.max_output(0).output_ceiling(DEFAULT_CEILING),
        };
        command = self.output_ceiling.into_iter().fold(command, Command::output_ceiling);

        let mut request = Request::from_parts(self.sandbox.spec()?, command);
        for source in &self.copy {
            request = match split(source).filter(|_| !Path::new(source).exists()) {
                Some((name, source)) => request.copy_as(name, source),
                None => request.copy(source),
            };
        }
        request = self.exclude.iter().fold(request, Request::exclude);
        request = self.collect.iter().fold(request, Request::collect);
        Ok(self.into.iter().fold(request, Request::collect_into))
    }
}
