use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::limits::{MAX_TIME, validate_time};
use super::template::TemplateStep;
use super::terminal_size::TerminalSize;
use crate::error::{Error, Result};
use crate::isolation::Control;
use crate::text::clip;

/// Linux's own bound on one argument, without its NUL.
const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;
/// No Linux takes more in all. It takes less if a quarter of the limit on the stack's size is less.
const MAX_ARGUMENTS_BYTES: usize = 6 << 20;
const MAX_USER_BYTES: usize = 256;
const MIN_CEILING: u64 = 256 << 20;

/// One program to run in a [`Session`](crate::Session).
///
/// No shell is involved: the program gets its arguments exactly as given.
#[derive(Clone)]
pub struct Command {
    argv: Vec<OsString>,
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) user: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) stdin: Option<Vec<u8>>,
    pub(crate) max_output: Option<u64>,
    pub(crate) output_ceiling: Option<u64>,
    merge_stderr: bool,
    tty: Option<TerminalSize>,
    pub(crate) keeps_daemons: bool,
    pub(crate) keeps_stdin_open: bool,
    /// Without a timeout, it may last as long as a session.
    pub(crate) is_open_ended: bool,
    pub(crate) template: Option<TemplateStep>,
}

impl Command {
    /// Runs `program`, which is looked up on the sandbox's `PATH` unless it has a `/` in it.
    pub fn new(program: impl Into<OsString>) -> Command {
        Command {
            argv: vec![program.into()],
            env: BTreeMap::new(),
            cwd: None,
            user: None,
            timeout: None,
            stdin: None,
            max_output: None,
            output_ceiling: None,
            merge_stderr: false,
            tty: None,
            keeps_daemons: false,
            keeps_stdin_open: false,
            is_open_ended: false,
            template: None,
        }
    }

    /// For Plimsoll's own backends: whether a template's Python is made by this command, or may take its place.
    #[doc(hidden)]
    pub fn get_template(&self) -> Option<TemplateStep> {
        self.template
    }

    /// Adds an argument.
    #[must_use]
    pub fn arg(self, arg: impl Into<OsString>) -> Command {
        self.args([arg])
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Command {
        self.argv.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable. Nothing of the host's environment gets in otherwise.
    #[must_use]
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Command {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Starts in this folder of the sandbox. A relative path starts from the working folder.
    #[must_use]
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Command {
        self.cwd = Some(folder.into());
        self
    }

    /// Runs as this user of the sandbox: `root`, another name or a number, with `:GROUP` if need be.
    ///
    /// Root inside has no more rights outside than the default user has. In a session, it needs
    /// [`Spec::writable_root`](crate::Spec::writable_root) or [`Spec::user`](crate::Spec::user).
    #[must_use]
    pub fn user(mut self, name: impl Into<String>) -> Command {
        self.user = Some(name.into());
        self
    }

    /// Gives the program these bytes as its whole standard input.
    #[must_use]
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Command {
        self.stdin = Some(bytes.into());
        self
    }

    /// Limits elapsed time. The default is 30 seconds.
    #[must_use]
    pub fn timeout(mut self, time: Duration) -> Command {
        self.timeout = Some(time);
        self
    }

    /// Keeps at most this much of each output stream: its head and its tail. The default is 16 MiB.
    #[must_use]
    pub fn max_output(mut self, bytes: u64) -> Command {
        self.max_output = Some(bytes);
        self
    }

    /// Ends the command once one stream passes this many bytes.
    ///
    /// The default is 64 times [`max_output`](Command::max_output), and at least 256 MiB.
    #[must_use]
    pub fn output_ceiling(mut self, bytes: u64) -> Command {
        self.output_ceiling = Some(bytes);
        self
    }

    /// Sends standard error to standard output, as `2>&1` does, so that their lines keep their order.
    #[must_use]
    pub fn merge_stderr(mut self) -> Command {
        self.merge_stderr = true;
        self
    }

    /// Gives the program a terminal of this size, as its three standard streams.
    ///
    /// All output then comes as standard output, with the terminal's echo and its `\r\n`. Input is typed
    /// at the terminal, so the byte 3 is Ctrl-C. Before you show that output on a real terminal, pass it
    /// through `terminal::Filter`.
    #[must_use]
    #[doc(alias = "pty")]
    pub fn tty(mut self, size: TerminalSize) -> Command {
        self.tty = Some(size);
        self
    }

    /// Lets the processes that it leaves behind run on, until the session ends.
    ///
    /// They count against the session's limits, and their output is thrown away. Without this they are
    /// killed, and the result has a note. A sandbox for one command ends with that command all the same.
    #[must_use]
    pub fn keep_daemons(mut self) -> Command {
        self.keeps_daemons = true;
        self
    }

    /// Keeps the input of a [`Job`](crate::Job) open for [`Job::write`](crate::Job::write). Otherwise a job
    /// without a terminal reads the end of its input at once.
    #[must_use]
    pub fn keep_stdin_open(mut self) -> Command {
        self.keeps_stdin_open = true;
        self
    }

    /// The program and its arguments.
    pub fn get_argv(&self) -> &[OsString] {
        &self.argv
    }

    /// The variables that the caller set.
    pub fn get_env(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.env.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str()))
    }

    /// The folder to start in, if not the working folder.
    pub fn get_cwd(&self) -> Option<&Path> {
        self.cwd.as_deref()
    }

    /// The user to run as, if not the default one.
    pub fn get_user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// The limit on elapsed time.
    pub fn get_timeout(&self) -> Duration {
        self.timeout.unwrap_or(if self.is_open_ended { MAX_TIME } else { Duration::from_secs(30) })
    }

    /// Whether standard error goes to standard output.
    pub fn get_merge_stderr(&self) -> bool {
        self.merge_stderr
    }

    /// The size of its terminal, if it has one.
    pub fn get_tty(&self) -> Option<TerminalSize> {
        self.tty
    }

    /// Whether the processes that it leaves behind run on.
    pub fn get_keep_daemons(&self) -> bool {
        self.keeps_daemons
    }

    /// The controls that it cannot be honoured without.
    pub(crate) fn needed_controls(&self) -> impl Iterator<Item = Control> + use<> {
        let needed = [
            self.merge_stderr.then_some(Control::MERGE_STDERR),
            self.tty.map(|_| Control::TERMINAL),
            self.keeps_daemons.then_some(Control::DAEMONS),
            self.user.as_ref().map(|_| Control::USERS),
        ];
        needed.into_iter().flatten()
    }

    pub(crate) fn kept(&self) -> u64 {
        self.max_output.unwrap_or(16 << 20)
    }

    pub(crate) fn ceiling(&self) -> u64 {
        self.output_ceiling.unwrap_or(self.kept().saturating_mul(64).max(MIN_CEILING))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.argv[0].is_empty() {
            return Err(Error::invalid("the program's name is empty: name a program to run"));
        }
        let mut total = 0;
        let mut check = |word: &OsStr, extra: usize, what: fmt::Arguments<'_>| {
            let size = word.len() + extra;
            // The kernel also counts the NUL and the pointer.
            total += size + 9;
            let problem = if word.as_encoded_bytes().contains(&0) {
                "has a NUL byte in it: pass such data on standard input or in a file"
            } else if size > MAX_ARGUMENT_BYTES {
                "is 128 KiB or longer: pass it on standard input or in a file"
            } else if total > MAX_ARGUMENTS_BYTES {
                "takes the arguments and variables past the kernel's 6 MiB: pass the rest in a file"
            } else {
                return Ok(());
            };
            Err(Error::invalid(format!("{what} {problem}")))
        };
        for (index, arg) in self.argv.iter().enumerate() {
            check(arg, 0, format_args!("argument {index}"))?;
        }
        for (name, value) in &self.env {
            if name.is_empty() || name.as_encoded_bytes().iter().any(|b| matches!(b, b'=' | 0)) {
                return Err(Error::invalid(format!(
                    "{name:?} cannot name a variable: use a name without '=' or NUL"
                )));
            }
            check(value, name.len() + 1, format_args!("the variable {name:?}"))?;
        }
        if let Some(cwd) = &self.cwd {
            check(cwd.as_os_str(), 0, format_args!("the folder to start in"))?;
        }
        self.user.as_deref().map_or(Ok(()), validate_user)?;
        if let Some(size) = self.tty {
            size.validate()?;
        }
        if self.keeps_stdin_open && self.stdin.is_some() {
            let why = "`stdin` gives the whole input, so it cannot stay open: write those bytes to the job";
            return Err(Error::invalid(why));
        }
        validate_time("timeout", self.get_timeout())
    }
}

pub(crate) fn validate_user(user: &str) -> Result<()> {
    let is_name = |part: &str| {
        !part.is_empty() && !part.contains(|c: char| c.is_control() || c.is_whitespace())
    };
    if user.len() <= MAX_USER_BYTES && user.split(':').count() <= 2 && user.split(':').all(is_name)
    {
        return Ok(());
    }
    let user = clip(user, MAX_USER_BYTES);
    Err(Error::invalid(format!(
        "{user:?} cannot name a user: use NAME, UID or NAME:GROUP, such as root"
    )))
}

// Values and input often hold secrets, and `Debug` ends up in logs.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command")
            .field("argv", &self.argv)
            .field("env", &self.env.keys())
            .field("cwd", &self.cwd)
            .field("timeout", &self.get_timeout())
            .finish_non_exhaustive()
    }
}
