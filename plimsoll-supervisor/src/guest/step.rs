//! Named set-up steps, so that a failure says what was being done.

use std::io;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::sys;
use crate::sys::abi::EIO;
use crate::wire::{Failure, Step};

static FAIL_IN: AtomicI64 = AtomicI64::new(-1);

/// For tests: lets `steps` more steps succeed, and fails the next one.
pub(crate) fn fail_in(steps: Option<u32>) {
    FAIL_IN.store(steps.map_or(-1, i64::from), Relaxed);
}

/// What is left of that count, for the supervisor behind a runtime.
pub(crate) fn left() -> Option<u32> {
    FAIL_IN.load(Relaxed).try_into().ok()
}

/// Runs `work`, and reports its error as a failure of the step `name`.
pub(crate) fn step<T>(name: Step, work: impl FnOnce() -> io::Result<T>) -> Result<T, Failure> {
    let outcome = if FAIL_IN.fetch_sub(1, Relaxed) == 0 { Err(sys::error(EIO)) } else { work() };
    outcome.map_err(|cause| Failure { step: name, errno: sys::errno(&cause) })
}
