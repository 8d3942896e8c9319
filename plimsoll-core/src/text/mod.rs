//! Sizes, times and quotations, as people read and type them.

mod clip;
pub mod units;

pub use clip::clip;
