//! The user's own terminal, while it stands in for a program's. The program never gets its file descriptor.

use std::io::{self, IsTerminal};

use plimsoll::TerminalSize;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Passes each key on as it is typed, Ctrl-C too. Dropping it restores the terminal.
pub(crate) struct RawMode(Termios);

/// Follows the size of the terminal's window.
pub(crate) struct Window(Signal);

impl RawMode {
    /// `None` if standard input is no terminal.
    pub(crate) fn enter() -> io::Result<Option<RawMode>> {
        if !io::stdin().is_terminal() {
            return Ok(None);
        }
        let usual = tcgetattr(io::stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Some(RawMode(usual)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // Unread input is dropped, since the terminal's answers to the program must not reach the user's shell.
        // It fails only if the terminal has hung up.
        let _ = tcsetattr(io::stdin(), OptionalActions::Flush, &self.0);
    }
}

impl Window {
    pub(crate) fn watch() -> io::Result<Window> {
        signal(SignalKind::window_change()).map(Window)
    }

    /// The default size, unless one of the standard streams is a terminal that knows its own.
    pub(crate) fn size(&self) -> TerminalSize {
        let sizes =
            [tcgetwinsize(io::stdout()), tcgetwinsize(io::stdin()), tcgetwinsize(io::stderr())];
        match sizes.into_iter().flatten().find(|size| size.ws_col > 0 && size.ws_row > 0) {
            Some(size) => TerminalSize::new(
                size.ws_col.min(TerminalSize::MAX),
                size.ws_row.min(TerminalSize::MAX),
            ),
            None => TerminalSize::default(),
        }
    }

    pub(crate) async fn resized(&mut self) -> Option<TerminalSize> {
        self.0.recv().await.map(|()| self.size())
    }
}
