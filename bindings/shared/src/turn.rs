//! Keeps overlapping calls, such as writes that nobody awaits, in the order in which they were made.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use plimsoll_core::internal::lock;
use tokio::sync::{Mutex, OwnedMutexGuard};

/// One object's queues, by name.
#[derive(Default)]
pub(crate) struct Queues(std::sync::Mutex<BTreeMap<String, Arc<Mutex<()>>>>);

/// A place in a queue. The next call goes ahead once the guard that this gives is dropped.
pub(crate) type Turn = Pin<Box<dyn Future<Output = OwnedMutexGuard<()>> + Send>>;

impl Queues {
    pub(crate) fn join(&self, name: String) -> Turn {
        let queue = lock(&self.0).entry(name).or_default().clone();
        let mut turn: Turn = Box::pin(queue.lock_owned());
        // Tokio's mutex is fair, and the first poll takes the place.
        match turn.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(guard) => Box::pin(async { guard }),
            Poll::Pending => turn,
        }
    }
}
