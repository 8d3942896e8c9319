//! What Plimsoll's own crates need of core. It is outside the compatibility promise.

mod bounds;
mod oversight;
pub mod units;

pub use bounds::Bounds;
pub use oversight::{Case, Direction, Overseer, Tally};

use crate::{Error, ErrorKind, Result};

/// Runs work that blocks.
pub async fn off_executor<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|cause| {
        Err(Error::new(ErrorKind::SetupFailed, format!("cannot do blocking work: {cause}")))
    })
}

/// 128 random bits, as hex digits.
pub fn random_id() -> Result<String> {
    let mut id = [0; 16];
    getrandom::fill(&mut id).map_err(|cause| {
        Error::new(ErrorKind::SetupFailed, format!("cannot draw an id: {cause}")).nothing_ran()
    })?;
    Ok(format!("{:032x}", u128::from_ne_bytes(id)))
}
