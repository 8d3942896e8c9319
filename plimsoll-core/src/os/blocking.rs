//! Calls that can block a thread.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, ErrorKind, Result};

/// Runs work that blocks on a thread of its own, so that the caller's executor goes on.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|cause| {
        Err(Error::new(ErrorKind::SetupFailed, format!("cannot do blocking work: {cause}")))
    })
}

/// Ignores poisoning, since no lock of Plimsoll's guards a state that a panic could leave half changed.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
