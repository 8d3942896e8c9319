//! Finds out whether two sandboxes can write to one folder while file locks do not hold between them.
//!
//! Each sandbox announces its writable grants as read locks on bytes of the state folder, at offsets that
//! come from their paths. So this works across processes, and the kernel forgets a caller that dies.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, fcntl};
use plimsoll_core::backend::{Access, Grant};
use plimsoll_core::{Note, NoteKind};

use super::folders::StateRoot;

/// More grants than this are announced as the one folder that holds them all.
const MAX_ANNOUNCED: usize = 64;

/// The low bits of an offset: whether locks stay inside that sandbox, and whether its grant lies deeper.
const PRIVATE_LOCKS: i64 = 1;
const BENEATH: i64 = 2;

/// The writable grants of one sandbox.
#[derive(Debug, Default)]
pub(crate) struct Writers {
    paths: Vec<PathBuf>,
    has_private_locks: bool,
    /// `None` if there is no state folder to be had.
    lock_file: Option<File>,
}

impl Writers {
    /// Announces them. It blocks.
    pub(crate) fn new(state: &StateRoot, grants: &[Grant], has_private_locks: bool) -> Writers {
        let writable = grants.iter().filter(|grant| grant.access() == Access::Writable);
        let mut paths: Vec<_> = writable.map(|grant| grant.path().to_owned()).collect();
        if let [first, .., last] = &paths[..]
            && paths.len() > MAX_ANNOUNCED
        {
            // They are sorted, so what holds these two holds all.
            paths =
                Vec::from_iter(first.ancestors().find(|top| last.starts_with(top)).map(Into::into));
        }
        let open = || state.create().and_then(|()| File::open(state.path())).ok();
        let lock_file = if paths.is_empty() { None } else { open() };
        let mut writers = Writers { paths, has_private_locks, lock_file };
        if writers.announce().is_err() {
            writers.lock_file = None;
        }
        writers
    }

    pub(crate) fn announce(&self) -> io::Result<()> {
        let Some(lock_file) = &self.lock_file else { return Ok(()) };
        let kind = if self.has_private_locks { PRIVATE_LOCKS } else { 0 };
        let above = self.paths.iter().flat_map(|path| path.ancestors().skip(1));
        let mut offsets: BTreeSet<_> = above.map(|path| offset(path) | BENEATH).collect();
        offsets.extend(self.paths.iter().map(|path| offset(path)));
        for offset in offsets {
            fcntl(lock_file, FcntlArg::F_OFD_SETLK(&range(libc::F_RDLCK, offset | kind, 1)))?;
        }
        Ok(())
    }

    /// For a sandbox in which nothing can run for now.
    pub(crate) fn withdraw(&self) {
        if let Some(lock_file) = &self.lock_file {
            // At worst, another sandbox gets a note that it did not need.
            let _ = fcntl(lock_file, FcntlArg::F_OFD_SETLK(&range(libc::F_UNLCK, 0, 0)));
        }
    }

    /// A note, if another sandbox can write where this one can, and one of the two keeps its locks inside.
    pub(crate) fn conflict(&self) -> Option<Note> {
        let (path, other) = match &self.lock_file {
            Some(lock_file) => {
                (self.paths.iter().find(|path| self.is_shared(lock_file, path))?, "can")
            }
            None if self.has_private_locks => (self.paths.first()?, "may be able to"),
            None => return None,
        };
        let text = format!(
            "another sandbox {other} write to {path:?} too, and file locks do not cross the kernel and vm tiers' \
             walls: a database or a lock file there can lose data. Run one at a time, or use a tier that \
             has the shared_locks control"
        );
        Some(Note::new(NoteKind::SHARED_LOCKS, text))
    }

    fn is_shared(&self, lock_file: &File, path: &Path) -> bool {
        path.ancestors().map(offset).chain([offset(path) | BENEATH]).any(|offset| {
            let mut probe = match self.has_private_locks {
                true => range(libc::F_WRLCK, offset, 2),
                false => range(libc::F_WRLCK, offset | PRIVATE_LOCKS, 1),
            };
            let asked = fcntl(lock_file, FcntlArg::F_OFD_GETLK(&mut probe));
            asked.is_err() || i32::from(probe.l_type) != libc::F_UNLCK
        })
    }
}

/// FNV-1a, since every build of Plimsoll must agree on it.
fn offset(path: &Path) -> i64 {
    let bytes = path.as_os_str().as_encoded_bytes().iter();
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3)
    });
    ((hash >> 4) << 2) as i64
}

fn range(kind: i32, start: i64, length: i64) -> libc::flock {
    let l_type = kind as i16;
    let l_whence = libc::SEEK_SET as i16;
    libc::flock { l_type, l_whence, l_start: start, l_len: length, l_pid: 0 }
}
