use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The size of a command's terminal, in characters. The default is 80 by 24.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TerminalSize {
    /// Its width.
    pub columns: u16,
    /// Its height.
    pub rows: u16,
}

impl TerminalSize {
    /// The largest width, and the largest height.
    pub const MAX: u16 = 1000;

    /// Each must be from 1 to [`MAX`](TerminalSize::MAX), which is checked when it is used.
    pub fn new(columns: u16, rows: u16) -> TerminalSize {
        TerminalSize { columns, rows }
    }

    pub(crate) fn validate(self) -> Result<()> {
        let (TerminalSize { columns, rows }, max) = (self, TerminalSize::MAX);
        if (1..=max).contains(&columns) && (1..=max).contains(&rows) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "a terminal of {columns} columns and {rows} rows is out of range: use 1 to {max} of each"
        )))
    }
}

impl Default for TerminalSize {
    fn default() -> TerminalSize {
        TerminalSize::new(80, 24)
    }
}
