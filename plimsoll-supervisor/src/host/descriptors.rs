//! A caller can run out of file descriptors. Reading `/proc` or a cgroup then fails, which must not
//! be mistaken for a fact about the host.

use std::fs::File;
use std::io;

use plimsoll_core::Result;

use super::error::{failed, is_out_of_descriptors};

/// Fails unless a launch can have the descriptors that it needs for a moment.
pub(crate) fn enough_to_launch() -> Result<()> {
    spare(16).map_err(|cause| failed("start a sandbox", cause).nothing_ran())
}

/// Whether `/proc` and a folder can be walked.
pub(crate) fn enough_to_poll() -> bool {
    spare(4).is_ok()
}

fn spare(count: usize) -> io::Result<()> {
    let held = File::open("/dev/null")
        .and_then(|first| (1..count).map(|_| first.try_clone()).collect::<io::Result<Vec<_>>>());
    held.err().filter(is_out_of_descriptors).map_or(Ok(()), Err)
}
