//! The handles through which other tasks write to a command, signal it and kill it.

use std::fmt;
use std::sync::Arc;

use tokio::sync::{Mutex, mpsc, watch};

use crate::backend::Process;
use crate::error::{Error, ErrorKind, Result};
use crate::hooks::{CommandAudit, Direction};
use crate::request::TerminalSize;

/// The half of a [`Child`](super::Child) that acts on it, from any task. The other half reads and waits.
///
/// Its clones share the command's input, which ends when the last one is dropped.
#[derive(Clone)]
pub struct Controller {
    pub(super) stdin: Arc<Mutex<Option<Stdin>>>,
    pub(super) killer: Killer,
    /// The command, if it has a terminal.
    pub(super) terminal: Option<Arc<dyn Process>>,
}

/// A command's standard input. Dropping it ends the input.
pub struct Stdin {
    pub(super) process: Arc<dyn Process>,
    pub(super) audit: Option<Arc<dyn CommandAudit>>,
}

/// Kills or signals a [`Child`](super::Child) from another task.
#[derive(Clone, Debug)]
pub struct Killer {
    pub(super) killed: watch::Sender<bool>,
    pub(super) signals: mpsc::UnboundedSender<i32>,
}

impl Controller {
    /// See [`Stdin::write`]. Writes take turns.
    pub async fn write(&self, bytes: impl AsRef<[u8]>) -> Result<()> {
        match &mut *self.stdin.lock().await {
            Some(stdin) => stdin.write(bytes).await,
            None => {
                let why = "the program's input is closed. A job's is open only with `keep_stdin_open` or a terminal";
                Err(Error::new(ErrorKind::Closed, why))
            }
        }
    }

    /// Ends the input, after the writes that are under way. At a terminal, that is Ctrl-D.
    pub async fn close_stdin(&self) {
        *self.stdin.lock().await = None;
    }

    /// See [`Killer::signal`].
    pub fn signal(&self, signal: i32) {
        self.killer.signal(signal);
    }

    /// Changes the size of the command's terminal, which sends `SIGWINCH` to its foreground.
    pub fn resize(&self, size: TerminalSize) -> Result<()> {
        size.validate()?;
        let none = || Error::invalid("the command has no terminal to resize: start it with one");
        self.terminal.as_ref().ok_or_else(none)?.resize(size);
        Ok(())
    }

    /// Kills the command and every process that it started.
    pub fn kill(&self) {
        self.killer.kill();
    }
}

impl Stdin {
    /// Writes all of `bytes`, waiting while the program does not read.
    ///
    /// It fails with [`ErrorKind::Closed`] once the program has closed its input or ended.
    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        if let Some(audit) = &self.audit {
            audit.saw(Direction::In, bytes.as_ref());
        }
        self.process.write(bytes.as_ref()).await
    }
}

impl Drop for Stdin {
    fn drop(&mut self) {
        self.process.close_stdin();
    }
}

impl Killer {
    /// See [`Child::kill`](super::Child::kill).
    pub fn kill(&self) {
        self.killed.send_replace(true);
    }

    /// Sends a signal to the command's process group, as Ctrl-C at a terminal does with `SIGINT`. If the
    /// command has a terminal, it goes to the group in its foreground.
    ///
    /// The program can catch it, clean up and end by itself. A backend that cannot send signals kills the
    /// command instead.
    pub fn signal(&self, signal: i32) {
        // The command may have ended.
        let _ = self.signals.send(signal);
    }
}

impl fmt::Debug for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller").finish_non_exhaustive()
    }
}

impl fmt::Debug for Stdin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stdin").finish_non_exhaustive()
    }
}
