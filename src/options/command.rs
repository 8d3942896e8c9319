use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use plimsoll_core::{Command, TerminalSize};
use serde::{Deserialize, Serialize};

use super::forms;

/// How one program is run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[serde(default, deny_unknown_fields)]
pub struct CommandOptions {
    /// Elapsed time, or none [default: 30s, and 30m with --project]
    #[cfg_attr(feature = "clap", arg(long, value_name = "TIME", value_parser = forms::parse_time, help_heading = "Limits"))]
    #[serde(with = "forms::time")]
    pub timeout: Option<Duration>,
    /// Keep only the head and tail of each stream, this much in all [default with --json: 16MiB]
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", value_parser = forms::parse_size, help_heading = "Limits"))]
    #[serde(with = "forms::size")]
    pub max_output: Option<u64>,
    /// End the run when one stream passes this much [default: 1GiB, or 64 times --max-output]
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", value_parser = forms::parse_size, help_heading = "Limits"))]
    #[serde(with = "forms::size")]
    pub output_ceiling: Option<u64>,
    /// Environment variables for this command alone.
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(with = "forms::variables")]
    pub env: Vec<(OsString, OsString)>,
    /// The sandbox's folder to start in.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub cwd: Option<PathBuf>,
    /// The user to run as.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub user: Option<String>,
    /// Whether standard error goes to standard output.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub merge_stderr: bool,
    /// The size of its terminal, if it is to have one.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub tty: Option<TerminalSize>,
    /// Whether the processes that it leaves behind run on.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub keep_daemons: bool,
    /// Whether a job's input stays open.
    #[cfg_attr(feature = "clap", arg(skip))]
    pub keep_stdin_open: bool,
}

impl CommandOptions {
    /// `argv` is the program and its arguments.
    pub fn command(&self, argv: impl IntoIterator<Item = impl Into<OsString>>) -> Command {
        let mut argv = argv.into_iter().map(Into::into);
        let mut command = Command::new(argv.next().unwrap_or_default()).args(argv);
        if let Some(timeout) = self.timeout {
            command = command.timeout(timeout);
        }
        if let Some(bytes) = self.max_output {
            command = command.max_output(bytes);
        }
        if let Some(bytes) = self.output_ceiling {
            command = command.output_ceiling(bytes);
        }
        for (name, value) in &self.env {
            command = command.env(name, value);
        }
        if let Some(folder) = &self.cwd {
            command = command.cwd(folder);
        }
        if let Some(name) = &self.user {
            command = command.user(name);
        }
        if let Some(size) = self.tty {
            command = command.tty(size);
        }
        if self.keep_daemons {
            command = command.keep_daemons();
        }
        if self.keep_stdin_open {
            command = command.keep_stdin_open();
        }
        if self.merge_stderr { command.merge_stderr() } else { command }
    }
}
