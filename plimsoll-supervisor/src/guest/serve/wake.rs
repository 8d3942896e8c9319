//! The socket on which a template's Python waits for the command that it is to stand in for.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use crate::connection::Connection;
use crate::setup::Sandbox;
use crate::sys::abi::{POLLOUT, pollfd};
use crate::wire::{Exec, TemplateStep};

/// The supervisor's end. The code may hold the other, so nothing is ever read from it.
pub(crate) struct WakeSocket {
    connection: Connection,
    is_used: bool,
}

impl WakeSocket {
    /// Makes one if `exec` needs it, and adds what its process needs to `ends`.
    pub(crate) fn open(
        sandbox: &Sandbox,
        exec: &Exec,
        ends: &mut Vec<OwnedFd>,
    ) -> io::Result<Option<WakeSocket>> {
        let saved = match (exec.template, sandbox.saved_python()) {
            (Some(TemplateStep::Prepare), _) => None,
            (Some(TemplateStep::Resume), Some(file)) => Some(file),
            _ => return Ok(None),
        };
        let (connection, far) = Connection::pair()?;
        let mut socket = WakeSocket { connection, is_used: false };
        ends.push(far.as_fd().try_clone_to_owned()?);
        if let Some(file) = saved {
            ends.push(file.try_clone()?.into());
            socket.send(exec, &[]);
        }
        Ok(Some(socket))
    }

    /// Sends the folder, the count of arguments, the arguments and the environment variables, with a NUL between each two.
    pub(crate) fn send(&mut self, exec: &Exec, streams: &[OwnedFd]) {
        let (folder, count) =
            (exec.cwd.clone().unwrap_or_default().into(), exec.argv.len().to_string().into());
        let words = [&folder, &count].into_iter().chain(&exec.argv).chain(&exec.env);
        let words = Vec::from_iter(words.map(|word| word.as_bytes()));
        self.connection.open_with(&words.join(&0), streams);
        self.is_used = true;
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.is_used
    }

    pub(crate) fn pollfd(&self) -> pollfd {
        pollfd::new(Some(&self.connection).filter(|own| own.backlog() > 0), POLLOUT)
    }

    pub(crate) fn flush(&mut self) {
        self.connection.flush();
    }
}
