//! What came of a command, and its JSON. These are values only.

mod captured_output;
mod collected_file;
mod evaluation;
mod exit;
mod json;
mod result;
mod termination;
mod usage;

pub(crate) use captured_output::CapturedOutput;
pub use collected_file::{CollectedFile, Uncollected};
pub use evaluation::{Evaluation, RichOutput};
pub use exit::Exit;
pub use result::ExecutionResult;
pub use termination::Termination;
pub use usage::Usage;
