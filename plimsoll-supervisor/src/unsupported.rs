//! Stands in for each backend's wall on a system that has none: everything is refused.

use std::env::consts::{ARCH, OS};

use plimsoll_core::backend::{Admitted, Instance};
use plimsoll_core::{Boundary, Error, ErrorKind, Result};

pub(crate) type Host = ();

/// Refuses.
pub async fn declare<T>(_: &T) -> Result<Boundary> {
    refuse()
}

/// Refuses.
pub async fn open<T>(_: &T, _: Admitted) -> Result<Box<dyn Instance>> {
    refuse()
}

/// The error of all that needs a wall.
pub fn refuse<T>() -> Result<T> {
    let why = format!(
        "it needs Linux on x86_64 or aarch64, and this is {OS} on {ARCH}: run in a Linux virtual machine"
    );
    Err(Error::new(ErrorKind::Unavailable, why).nothing_ran())
}
