use std::time::Duration;

use super::cell::Cell;
use super::command::Command;
use crate::error::{Error, Result};

/// Shell code for [`Session::shell`](crate::Session::shell). A string converts to one.
#[derive(Clone, Debug)]
pub struct Script(Cell);

impl Script {
    /// At most 4 MiB of code.
    pub fn new(code: impl Into<String>) -> Script {
        Script(Cell::shell(code))
    }

    /// See [`Command::timeout`]. What this call runs in the foreground is interrupted first, and killed
    /// if it does not stop. The shell lives on.
    #[must_use]
    pub fn timeout(self, time: Duration) -> Script {
        Script(self.0.timeout(time))
    }

    /// See [`Command::max_output`].
    #[must_use]
    pub fn max_output(self, bytes: u64) -> Script {
        Script(self.0.max_output(bytes))
    }

    /// The command that stands for it: `shell`, with the code as input.
    pub(crate) fn command(&self) -> Result<Command> {
        let code = self.0.text()?;
        if code.contains('\0') {
            return Err(Error::invalid("the script has a NUL byte in it: put such data in a file"));
        }
        Ok(self.0.with_limits(Command::new("shell").stdin(&*code)))
    }
}

impl From<&str> for Script {
    fn from(code: &str) -> Script {
        Script::new(code)
    }
}

impl From<&String> for Script {
    fn from(code: &String) -> Script {
        Script::new(code)
    }
}

impl From<String> for Script {
    fn from(code: String) -> Script {
        Script::new(code)
    }
}
