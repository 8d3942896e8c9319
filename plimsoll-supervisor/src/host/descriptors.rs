//! A caller can run out of file descriptors. Reading `/proc` or a cgroup then fails, which must not
//! be mistaken for a fact about the host.

use std::fs::File;
use std::io;

use nix::sys::resource::{Resource, getrlimit};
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
    // From Linux 6.2, this size is how many are open.
    let open = std::fs::metadata("/proc/self/fd").map_or(0, |found| found.len());
    if open > 0
        && getrlimit(Resource::RLIMIT_NOFILE).is_ok_and(|(most, _)| open + count as u64 <= most)
    {
        return Ok(());
    }
    let held = File::open("/dev/null")
        .and_then(|first| (1..count).map(|_| first.try_clone()).collect::<io::Result<Vec<_>>>());
    held.err().filter(is_out_of_descriptors).map_or(Ok(()), Err)
}
