//! The Python that runs in a sandbox on Plimsoll's behalf, and the commands that start it.

use crate::request::Command;

const CELLS: &str = include_str!("../drivers/cells.py");
/// The driver of cells compiles it only when a cell needs it.
const NOTEBOOK: &str = include_str!("../drivers/notebook.py");
const TEMPLATE: &str = include_str!("../drivers/template.py");

/// It has matplotlib draw into memory.
pub(crate) const PLOTS: (&str, &str) = ("MPLBACKEND", "Agg");

/// Runs cells, in which these modules have been imported.
pub(crate) fn cells(imports: &[String]) -> Command {
    Command::new("python3").args(["-c", CELLS, NOTEBOOK]).args(imports)
}

/// Imports these modules, and prints `mark` once it can be saved. Unless its whole sandbox will be, it forks for that.
pub(crate) fn template(imports: &[String], mark: &str, forks: bool) -> Command {
    Command::new("python3")
        .args(["-c", TEMPLATE, CELLS, mark, if forks { "fork" } else { "wait" }])
        .args(imports)
}
