//! Code as text: snippets, and cells that keep their variables.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::command::Command;
use crate::error::{Error, Result};

const MAX_CODE_BYTES: usize = 4 << 20;
/// Code that was written for "a shell" is mostly written for bash.
const SHELL: &str = r#"command -v bash > /dev/null && exec bash -c "$0"; exec sh -c "$0""#;

/// What a [`Cell`] is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Language {
    /// The sandbox's `python3`.
    Python,
    /// The sandbox's `node`.
    JavaScript,
    /// The sandbox's `bash`, or else its `sh`. Each cell has a shell of its own, unlike a call of
    /// [`Session::shell`](crate::Session::shell).
    Shell,
}

/// A piece of code, for [`Session::eval`](crate::Session::eval) or for a sandbox of its own.
#[derive(Clone)]
pub struct Cell {
    pub(crate) language: Language,
    pub(crate) code: String,
    timeout: Option<Duration>,
    max_output: Option<u64>,
}

impl Cell {
    /// At most 4 MiB of code, or 128 KiB for the shell.
    pub fn new(language: Language, code: impl Into<String>) -> Cell {
        Cell { language, code: code.into(), timeout: None, max_output: None }
    }

    /// Python code.
    pub fn python(code: impl Into<String>) -> Cell {
        Cell::new(Language::Python, code)
    }

    /// JavaScript code.
    pub fn javascript(code: impl Into<String>) -> Cell {
        Cell::new(Language::JavaScript, code)
    }

    /// A shell script.
    pub fn shell(code: impl Into<String>) -> Cell {
        Cell::new(Language::Shell, code)
    }

    /// See [`Command::timeout`]. The code is interrupted first, and killed if it does not stop.
    #[must_use]
    pub fn timeout(self, time: Duration) -> Cell {
        Cell { timeout: Some(time), ..self }
    }

    /// See [`Command::max_output`].
    #[must_use]
    pub fn max_output(self, bytes: u64) -> Cell {
        Cell { max_output: Some(bytes), ..self }
    }

    /// The command that stands for it. For an interpreter that is its name, with the code as input.
    pub(crate) fn command(&self) -> Result<Command> {
        let code = self.text()?;
        Ok(self.with_limits(match self.language {
            Language::Shell => Command::new("sh").args(["-c", SHELL, &code]),
            language => Command::new(language.to_string()).stdin(&*code),
        }))
    }

    /// The code as its interpreter needs it.
    pub(super) fn text(&self) -> Result<Cow<'_, str>> {
        if self.code.len() > MAX_CODE_BYTES {
            return Err(Error::invalid("the cell is longer than 4 MiB: put its data in a file"));
        }
        let code = self.code.trim_start_matches('\u{feff}');
        Ok(match self.language {
            Language::Shell => code.replace("\r\n", "\n").into(),
            _ => code.into(),
        })
    }

    pub(super) fn with_limits(&self, mut command: Command) -> Command {
        (command.timeout, command.max_output) = (self.timeout, self.max_output);
        command
    }
}

/// The shell command of a cell, to run in the background.
impl TryFrom<Cell> for Command {
    type Error = Error;

    fn try_from(cell: Cell) -> Result<Command> {
        match cell.language {
            Language::Shell => cell.command(),
            language => Err(Error::invalid(format!("a {language} cell is no command: use `eval`"))),
        }
    }
}

impl fmt::Display for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Language::Python => "python",
            Language::JavaScript => "javascript",
            Language::Shell => "shell",
        })
    }
}

impl FromStr for Language {
    type Err = Error;

    fn from_str(name: &str) -> Result<Language> {
        match &*name.trim().to_ascii_lowercase() {
            "python" | "python3" | "py" => Ok(Language::Python),
            "javascript" | "js" | "node" => Ok(Language::JavaScript),
            "shell" | "sh" | "bash" => Ok(Language::Shell),
            _ => Err(Error::invalid(format!(
                "unknown language {name:?}: use python, javascript or shell"
            ))),
        }
    }
}

impl fmt::Debug for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cell({}, {} bytes)", self.language, self.code.len())
    }
}
