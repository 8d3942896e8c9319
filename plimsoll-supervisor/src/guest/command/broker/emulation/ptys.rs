//! Pseudo-terminals of the command's own. The code never gets `/dev/pts`, which holds the user's terminals.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::sys::abi::{ENOSPC, O_ACCMODE, O_NOCTTY, O_NONBLOCK, O_PATH};
use crate::sys::{self, fd, tty};

/// They come from a pool that the whole host shares.
const MAX_PTYS: usize = 64;

/// A handle on the slave of each. It leads nowhere once the master is closed, even if another pty gets the number.
///
/// An open slave keeps that number from the pool, so a pty counts until its number has been given out again.
#[derive(Default)]
pub(super) struct Ptys(BTreeMap<PathBuf, File>);

impl Ptys {
    /// `None` if the path is left to Landlock.
    pub(super) fn open(&mut self, path: &Path, flags: i32) -> Option<io::Result<File>> {
        if flags & O_PATH != 0 || !path.starts_with("/dev") {
            return None;
        }
        let flags = flags & (O_ACCMODE | O_NONBLOCK) | O_NOCTTY;
        match self.0.get(path).filter(|slave| has_master(slave)) {
            Some(slave) => Some(fd::open(fd::path_of(slave), flags)),
            None => ["/dev/ptmx", "/dev/pts/ptmx"]
                .map(Path::new)
                .contains(&path)
                .then(|| self.make(flags)),
        }
    }

    fn make(&mut self, flags: i32) -> io::Result<File> {
        self.0.retain(|path, slave| has_master(slave) || !path.exists());
        // The kernel gives the lowest free number, which may be one that has not been counted.
        let mut passed_over = Vec::new();
        while passed_over.len() < MAX_PTYS {
            let master = fd::open("/dev/ptmx", flags)?;
            let path = tty::slave_path(&master)?;
            if self.0.len() < MAX_PTYS || self.0.contains_key(&path) {
                self.0.insert(path.clone(), fd::open(path, O_PATH)?);
                return Ok(master);
            } else if self.0.keys().all(|counted| number(counted) < number(&path)) {
                break;
            }
            passed_over.push(master);
        }
        Err(sys::error(ENOSPC))
    }
}

fn has_master(slave: &File) -> bool {
    slave.metadata().is_ok_and(|found| found.nlink() > 0)
}

fn number(slave: &Path) -> Option<u32> {
    slave.file_name()?.to_str()?.parse().ok()
}
