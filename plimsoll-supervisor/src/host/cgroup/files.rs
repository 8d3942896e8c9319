//! Writes to a cgroup's files, and removes its folder.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::host::error::is_out_of_descriptors;
use crate::sys::Pidfd;

/// Kills whatever is still in the cgroup, which is nothing unless its supervisor was killed.
pub(super) fn remove(cgroup: &Path) -> io::Result<()> {
    let members = || -> Vec<u32> {
        let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
        listed.lines().filter_map(|pid| pid.parse().ok()).collect()
    };
    let deadline = Instant::now() + Duration::from_secs(5);
    loop {
        match fs::remove_dir(cgroup) {
            Err(e) if e.kind() == io::ErrorKind::ResourceBusy && Instant::now() < deadline => {}
            outcome => return outcome,
        }
        if write(cgroup, "cgroup.kill", 1).is_err() {
            // An id that is listed both before and after `pidfd_open` has not been reused meanwhile.
            let opened: Vec<_> = members().into_iter().map(|pid| (pid, Pidfd::open(pid))).collect();
            let still_listed = members();
            for (pid, process) in opened {
                if let Ok(process) = process
                    && still_listed.contains(&pid)
                {
                    process.kill();
                }
            }
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub(super) fn write(cgroup: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    let opened = File::options().write(true).open(cgroup.join(file));
    let written = opened.and_then(|mut opened| opened.write_all(value.to_string().as_bytes()));
    written.map_err(|cause| match is_out_of_descriptors(&cause) {
        true => cause,
        false => io::Error::new(cause.kind(), format!("{file}: {cause}")),
    })
}

pub(super) fn write_if_there(cgroup: &Path, file: &str, value: u64) -> io::Result<()> {
    match write(cgroup, file, value) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
