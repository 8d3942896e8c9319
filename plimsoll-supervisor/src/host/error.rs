//! The errors of a launch.

use std::fmt::Display;
use std::io;

use plimsoll_core::{Error, ErrorKind};

const MORE_DESCRIPTORS: &str = "close sandboxes, or raise the limit on open files (ulimit -n)";

/// The error for a host that lacks what a backend needs.
pub fn unavailable(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, why).nothing_ran()
}

/// The error for a step that failed. `step` is worded to follow "cannot".
pub fn failed(step: impl Display, cause: io::Error) -> Error {
    let error = match is_out_of_descriptors(&cause) {
        true => {
            Error::new(ErrorKind::Capacity, format!("cannot {step}: {cause}: {MORE_DESCRIPTORS}"))
        }
        false => Error::new(ErrorKind::SetupFailed, format!("cannot {step}: {cause}")),
    };
    error.with_source(cause)
}

pub(crate) fn is_out_of_descriptors(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}
