//! The error for a failure of the command's own, before any code ran.

use plimsoll::{Error, ErrorKind};

pub(crate) fn failed(step: &str, cause: std::io::Error) -> Error {
    Error::new(ErrorKind::SetupFailed, format!("cannot {step}: {cause}")).nothing_ran()
}
