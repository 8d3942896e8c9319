//! Stands in for `tty.rs` on systems where no backend runs.

use std::io;

use plimsoll::TerminalSize;

pub(crate) struct RawMode;

pub(crate) struct Window;

impl RawMode {
    pub(crate) fn enter() -> io::Result<Option<RawMode>> {
        Ok(Some(RawMode))
    }
}

impl Window {
    pub(crate) fn watch() -> io::Result<Window> {
        Ok(Window)
    }

    pub(crate) fn size(&self) -> TerminalSize {
        TerminalSize::default()
    }

    pub(crate) async fn resized(&mut self) -> Option<TerminalSize> {
        None
    }
}
