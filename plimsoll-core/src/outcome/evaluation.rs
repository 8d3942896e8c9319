use std::fmt;

use serde::Serialize;

use super::result::ExecutionResult;

/// What a [`Cell`](crate::Cell) came to. All but `result` is the code's own word.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// Its output, its end and its wall. A cell that raised an error has exited with status 1.
    pub result: ExecutionResult,
    /// The last expression's value as the language prints it, unless that is `None` or `undefined`.
    pub value: Option<String>,
    /// The error that ended it, with the frames of the code alone. Standard error has it too.
    pub traceback: Option<String>,
    /// PNG files: Python's open matplotlib figures, and each displayed or last value that has `_repr_png_`.
    pub pictures: Vec<Vec<u8>>,
    /// The other forms of those values, such as a table or an SVG drawing, in their order.
    pub displays: Vec<RichOutput>,
    /// Whether it ran in a new interpreter, and so without the variables of earlier cells.
    pub fresh: bool,
    /// Whether its interpreter lives on, with its variables, for the next cell.
    pub state_kept: bool,
}

/// One form of a value that a cell displayed. The code wrote it, so never put it into a page as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RichOutput {
    /// `text/csv` and `text/html` for a table, `image/svg+xml`, `text/markdown` or `text/latex`.
    pub media_type: String,
    /// The content.
    pub text: String,
}

impl fmt::Debug for Evaluation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Evaluation")
            .field("value", &self.value)
            .field("traceback", &self.traceback)
            .field("pictures", &self.pictures.len())
            .field("displays", &self.displays.len())
            .field("fresh", &self.fresh)
            .field("state_kept", &self.state_kept)
            .field("result", &self.result)
            .finish()
    }
}
