//! The errors of a launch.

use std::fmt::Display;
use std::io;

use plimsoll_core::{Error, ErrorKind, Result};

use crate::wire::Observation;

const MORE_DESCRIPTORS: &str = "close sandboxes, or raise the limit on open files (ulimit -n)";

/// Refuses a sandbox that does not show one of the signs of its wall.
pub fn confirm<'a>(signs: impl IntoIterator<Item = (bool, &'a str)>) -> Result<()> {
    match signs.into_iter().find(|(shown, _)| !shown) {
        None => Ok(()),
        Some((_, lack)) => {
            Err(Error::new(ErrorKind::FloorNotMet, format!("at launch, {lack}")).nothing_ran())
        }
    }
}

/// The signs that every wall shows.
pub fn confirm_confined(observed: &Observation, uid: u32) -> Result<()> {
    confirm([
        (observed.uid == uid, "the code would have run as another user than planned"),
        (observed.capabilities == 0, "the code would have had capabilities"),
        (observed.no_new_privileges, "the code could have gained privileges"),
        (observed.filtered, "the seccomp filter was not in force"),
    ])
}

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
