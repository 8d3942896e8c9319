//! Interpreters that keep their variables between cells.

mod execution;
mod interpreter;
mod reply_parser;
pub(crate) mod shell;

pub(crate) use execution::{CellExecution, ReplySlot};
pub(crate) use interpreter::{Interpreter, Purpose};
pub(crate) use reply_parser::Reply;
