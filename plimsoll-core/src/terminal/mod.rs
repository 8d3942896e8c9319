//! What a command prints to its [terminal](crate::Command::tty): made safe for a real one, or turned into text.

mod filter;
mod modes;
mod screen;

pub use filter::Filter;
pub use screen::Screen;
