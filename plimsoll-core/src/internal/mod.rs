//! What Plimsoll's own crates need of core. It is outside the compatibility promise.

mod bounds;
mod clock;
mod gateway;
mod oversight;
mod private;
pub mod stores;
pub mod units;

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use bounds::Bounds;
pub use clock::timeout;
pub(crate) use clock::timeout_at;
pub use gateway::{Gateway, RequestLog, SandboxGateway};
pub use oversight::{CommandAudit, Direction, PolicyHook, SandboxAudit};
pub use private::{DANGERS, image, network, oversee, shortfall, withhold};

pub use crate::files::open_regular;
pub use crate::message::Message;

use crate::{Error, ErrorKind, Result};

/// Runs work that blocks.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|cause| {
        Err(Error::new(ErrorKind::SetupFailed, format!("cannot do blocking work: {cause}")))
    })
}

/// No lock of Plimsoll's guards a state that a panic could leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// At most `most` characters of text that somebody else chose.
pub fn clip(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// 128 random bits, as hex digits.
pub fn random_id() -> Result<String> {
    let mut id = [0; 16];
    getrandom::fill(&mut id).map_err(|cause| {
        Error::new(ErrorKind::SetupFailed, format!("cannot draw an id: {cause}")).nothing_ran()
    })?;
    Ok(format!("{:032x}", u128::from_ne_bytes(id)))
}

/// Starts a program that was just written. A process that another thread is spawning can hold the new
/// file open for a moment. It blocks.
pub fn retry_while_busy<T>(mut start: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..1000 {
        match start() {
            Err(cause) if cause.kind() == io::ErrorKind::ExecutableFileBusy => {}
            outcome => return outcome,
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    start()
}
