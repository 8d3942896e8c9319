//! A caller can run out of file descriptors. A look at the host then finds nothing, which must not pass
//! for an answer.

use std::fs::File;
use std::io;

use plimsoll_core::Result;

use crate::failed;

pub(crate) const FIX: &str = "close sandboxes, or raise the limit on open files (ulimit -n)";

/// Fails unless a launch can have the descriptors that it needs for a moment.
pub(crate) fn enough_to_launch() -> Result<()> {
    spare(16).map_err(|cause| failed("start a sandbox", cause).nothing_ran())
}

/// Whether `/proc` and a folder can be walked.
pub(crate) fn enough_to_poll() -> bool {
    spare(4).is_ok()
}

pub(crate) fn are_lacking(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

fn spare(count: usize) -> io::Result<()> {
    let held = File::open("/dev/null")
        .and_then(|first| (1..count).map(|_| first.try_clone()).collect::<io::Result<Vec<_>>>());
    held.err().filter(are_lacking).map_or(Ok(()), Err)
}
