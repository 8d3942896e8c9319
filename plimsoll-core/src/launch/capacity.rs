//! The bound on open sandboxes, and the queue before it.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, ErrorKind, Result};

#[derive(Debug)]
pub(crate) struct Capacity {
    max_open: usize,
    max_queued: usize,
    open: Arc<Semaphore>,
    queue: Semaphore,
}

impl Capacity {
    pub(crate) fn new(open: usize, queued: usize) -> Arc<Capacity> {
        let places = |count: usize| Semaphore::new(count.min(Semaphore::MAX_PERMITS));
        // With no place at all, the queue would never move.
        let queue = places(if open == 0 { 0 } else { queued });
        Arc::new(Capacity { max_open: open, max_queued: queued, open: places(open).into(), queue })
    }

    /// First come, first served. Dropping the future leaves the queue.
    pub(crate) async fn acquire(&self) -> Result<OwnedSemaphorePermit> {
        if let Ok(place) = self.open.clone().try_acquire_owned() {
            return Ok(place);
        }
        let full = || {
            let Capacity { max_open: open, max_queued: queued, .. } = self;
            let message = format!(
                "all {open} places for sandboxes and all {queued} in the queue are taken, so nothing \
                 ran: try again later, close sessions, or raise `capacity`"
            );
            Error::new(ErrorKind::Capacity, message).nothing_ran()
        };
        let _queued = self.queue.try_acquire().map_err(|_| full())?;
        self.open.clone().acquire_owned().await.map_err(|_| full())
    }
}
