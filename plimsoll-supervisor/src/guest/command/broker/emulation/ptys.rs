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
#[derive(Default)]
pub(super) struct Ptys(BTreeMap<PathBuf, File>);

impl Ptys {
    /// `None` if the path is left to Landlock.
    pub(super) fn open(&mut self, path: &Path, flags: i32) -> Option<io::Result<File>> {
        if flags & O_PATH != 0 || !path.starts_with("/dev") {
            return None;
        }
        self.0.retain(|_, slave| slave.metadata().is_ok_and(|found| found.nlink() > 0));
        let flags = flags & (O_ACCMODE | O_NONBLOCK) | O_NOCTTY;
        match self.0.get(path) {
            Some(slave) => Some(fd::open(fd::path_of(slave), flags)),
            None => ["/dev/ptmx", "/dev/pts/ptmx"]
                .map(Path::new)
                .contains(&path)
                .then(|| self.make(flags)),
        }
    }

    fn make(&mut self, flags: i32) -> io::Result<File> {
        if self.0.len() >= MAX_PTYS {
            return Err(sys::error(ENOSPC));
        }
        let master = fd::open("/dev/ptmx", flags)?;
        let path = tty::slave_path(&master)?;
        self.0.insert(path.clone(), fd::open(path, O_PATH)?);
        Ok(master)
    }
}
