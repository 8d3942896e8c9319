//! Refuses a sandbox that does not show the signs of its wall.

use plimsoll_core::{Error, ErrorKind, Result};

use crate::wire::Observation;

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
