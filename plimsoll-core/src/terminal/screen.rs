use std::fmt;

use super::filter::Filter;
use crate::error::{Error, Result};
use crate::request::TerminalSize;

/// A terminal emulator, which turns a command's output into the plain text that a person would see.
///
/// ```
/// # use plimsoll_core::{TerminalSize, terminal::Screen};
/// let mut screen = Screen::new(TerminalSize::default())?;
/// screen.feed(b" 10%\r\x1b[32m100%\x1b[m\r\ndone");
/// assert_eq!(screen.text(), "100%\ndone");
/// # Ok::<(), plimsoll_core::Error>(())
/// ```
pub struct Screen {
    filter: Filter,
    emulator: avt::Terminal,
}

impl Screen {
    /// An empty screen.
    pub fn new(size: TerminalSize) -> Result<Screen> {
        size.validate()?;
        let emulator = avt::Terminal::new(size.columns.into(), size.rows.into());
        let emulator = emulator.map_err(|cause| Error::invalid(cause.to_string()))?;
        Ok(Screen { filter: Filter::new(), emulator })
    }

    /// Draws the next piece of output.
    pub fn feed(&mut self, bytes: &[u8]) {
        // The emulator keeps the rows that scroll off until the end of a call.
        for piece in bytes.chunks(1024) {
            self.emulator.feed(self.filter.pass(piece));
        }
    }

    /// Follows a change in the size of the command's terminal.
    pub fn resize(&mut self, size: TerminalSize) -> Result<()> {
        size.validate()?;
        self.emulator.resize(size.columns.into(), size.rows.into());
        Ok(())
    }

    /// The visible rows, without the blanks at the end of each and the empty rows at the bottom.
    pub fn text(&self) -> String {
        let rows = self.emulator.screen().visible_rows();
        let rows: Vec<_> = rows.map(|row| row.text().trim_end().to_owned()).collect();
        rows.join("\n").trim_end().to_owned()
    }
}

impl fmt::Debug for Screen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Screen").field("size", &self.emulator.size()).finish_non_exhaustive()
    }
}
