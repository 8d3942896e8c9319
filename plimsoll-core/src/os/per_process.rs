//! A static that a fork does not inherit.

use std::ops::Deref;
use std::sync::OnceLock;

/// Like a `LazyLock`, but each process makes a value of its own. Every static that has a lock needs this: a fork has
/// none of its parent's threads, so a lock that one of them held would never be released.
///
/// Threads that come at once may each call `make`, and all but one of the values are dropped.
#[derive(Debug)]
pub struct PerProcess<T> {
    make: fn() -> T,
    first: OnceLock<Box<Owned<T>>>,
}

#[derive(Debug)]
struct Owned<T> {
    process: u32,
    value: T,
    /// That of a fork. It takes no lock to follow this.
    next: OnceLock<Box<Owned<T>>>,
}

impl<T> PerProcess<T> {
    /// Nothing is made until the first use.
    pub const fn new(make: fn() -> T) -> PerProcess<T> {
        PerProcess { make, first: OnceLock::new() }
    }

    fn of(&self, process: u32) -> &T {
        let mut slot = &self.first;
        loop {
            let owned = slot.get().unwrap_or_else(|| {
                let made = Box::new(Owned { process, value: (self.make)(), next: OnceLock::new() });
                slot.get_or_init(|| made)
            });
            // An ancestor that has ended may have had the same id.
            if owned.process == process && owned.next.get().is_none() {
                return &owned.value;
            }
            slot = &owned.next;
        }
    }
}

impl<T> Deref for PerProcess<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.of(std::process::id())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::PerProcess;

    #[test]
    fn a_fork_does_not_get_a_lock_that_an_ancestor_held() {
        let shared = PerProcess::new(Mutex::<()>::default);
        let _parents = shared.of(1).lock().unwrap();
        assert!(shared.of(1).try_lock().is_err());
        let _childs = shared.of(2).try_lock().unwrap();
        assert!(shared.of(1).try_lock().is_ok());
    }
}
