//! Errors, and the settings that their fixes name.

mod message;
mod setting;
mod value;

pub use message::Message;
pub use setting::Setting;
pub use value::{Error, ErrorKind, PassedOver, Result};
