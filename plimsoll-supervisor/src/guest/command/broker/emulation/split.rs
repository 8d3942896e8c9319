//! The code's work in a split folder: one with a hidden or read-only path beneath it.
//!
//! A Landlock rule holds for all that is beneath its folder, so such a folder gets only the rights that its protected
//! paths may have. The broker does the rest. Whatever it does not do goes to the kernel, where Landlock denies it.

use std::cell::Cell;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;

use super::path_call::{PathArgument, PathCall};
use crate::command::broker::caller::{Request, Thread};
use crate::command::broker::places::{Places, Rights};
use crate::command::broker::resolve::{self, Found, Name};
use crate::sys::abi::*;
use crate::sys::notify::Answer;
use crate::sys::{self, fd, names};
use crate::wire::{Allowed, PathOperation};

/// Without setuid and setgid.
const MODE_BITS: u32 = 0o1777;
const MAX_CREATE_TRIES: usize = 16;

pub(super) fn perform(
    request: &Request<'_>,
    call: &PathCall,
    places: &Places<'_>,
) -> io::Result<Answer> {
    let judge = Judge { thread: request.thread, places, failure: Cell::new(None) };
    let [first, second] = call.numbers.map(|number| number as u32);
    let outcome = match call.operation {
        PathOperation::Open if first as i32 & O_PATH == 0 => {
            match judge.open(&call.path, first as i32, second & MODE_BITS) {
                Some(opened) => return request.give(opened?, first as i32).map(|_| Answer::Given),
                None => None,
            }
        }
        PathOperation::Mkdir => judge.name(&call.path, true).map(|name| {
            judge
                .thread
                .with_umask(|| DirBuilder::new().mode(first & MODE_BITS).create(name.path()))
        }),
        PathOperation::Mknod if [0, S_IFREG, S_IFIFO, S_IFSOCK].contains(&(first & S_IFMT)) => {
            let mode = first & (S_IFMT | MODE_BITS);
            judge
                .name(&call.path, false)
                .map(|name| judge.thread.with_umask(|| names::mknod(&name.path(), mode)))
        }
        PathOperation::Unlink => judge.name(&call.path, false).map(|name| match first as i32 {
            0 => fs::remove_file(name.path()),
            AT_REMOVEDIR => fs::remove_dir(name.path()),
            _ => Err(sys::error(EINVAL)),
        }),
        PathOperation::Symlink => (call.other.as_ref().zip(judge.name(&call.path, false)))
            .map(|(target, name)| std::os::unix::fs::symlink(&target.text, name.path())),
        PathOperation::Rename => {
            call.other.as_ref().and_then(|to| judge.rename(&call.path, to, first))
        }
        PathOperation::Link => {
            call.other.as_ref().and_then(|to| judge.link(&call.path, to, first as i32))
        }
        _ => None,
    };
    let outcome = outcome.or_else(|| Some(Err(sys::error(judge.failure.get()?))));
    outcome.map_or(Ok(Answer::Continue), |outcome| outcome.map(|()| Answer::Done))
}

/// Each of its methods returns `None` if the call is not the broker's to make.
struct Judge<'a> {
    thread: Thread,
    places: &'a Places<'a>,
    /// Why the call must fail, as things stood. Left to the kernel, it could meet a name that another thread has made
    /// or removed since, and then fail with `EACCES`.
    failure: Cell<Option<i32>>,
}

impl Judge<'_> {
    fn open(&self, path: &PathArgument, flags: i32, mode: u32) -> Option<io::Result<File>> {
        let is_exclusive = flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL;
        for _ in 0..MAX_CREATE_TRIES {
            let found = self.find(path, flags & O_NOFOLLOW == 0 && !is_exclusive)?;
            if let Some(file) = &found.file {
                return if is_exclusive {
                    self.fail(EEXIST)
                } else {
                    self.reopen(file, flags, mode)
                };
            }
            if flags & O_CREAT == 0 {
                return self.missing(path);
            }
            let may_make = self.places.rights_to_name(&found).ok()?.needs_broker(Allowed::Write);
            let Name { folder, last } = found.name.filter(|_| may_make && !found.must_be_folder)?;
            // It must not open what has appeared since it looked.
            match self
                .thread
                .with_umask(|| fd::openat(&folder, last.as_ref(), flags | O_EXCL, mode))
            {
                Err(cause) if sys::errno(&cause) == EEXIST && !is_exclusive => {}
                made => return Some(made),
            }
        }
        None
    }

    fn reopen(&self, file: &File, flags: i32, mode: u32) -> Option<io::Result<File>> {
        let writes = flags & O_ACCMODE != O_RDONLY || flags & O_TRUNC != 0;
        let needed = if writes { Allowed::Write } else { Allowed::Read };
        // A FIFO or a device could make the keeper wait.
        let found = file.metadata().ok().filter(|found| found.is_file() || found.is_dir())?;
        if !self.places.rights(file).ok()?.needs_broker(needed) {
            return None;
        }
        Some(match found.is_dir() && flags & O_TMPFILE == O_TMPFILE {
            true => self.thread.with_umask(|| fd::openat(file, ".".as_ref(), flags, mode)),
            false => fd::open(fd::path_of(file), flags & !(O_NOFOLLOW | O_CREAT | O_EXCL)),
        })
    }

    fn rename(&self, from: &PathArgument, to: &PathArgument, flags: u32) -> Option<io::Result<()>> {
        let (from, from_rights) = self.writable_name(from, false)?;
        let (to, to_rights) = self.writable_name(
            to,
            from.path().symlink_metadata().ok().or_else(|| self.fail(ENOENT))?.is_dir(),
        )?;
        let is_needed = from_rights.direct.min(to_rights.direct) < Allowed::Write;
        (is_needed && flags & !(RENAME_NOREPLACE | RENAME_EXCHANGE) == 0)
            .then(|| names::rename(&from.path(), &to.path(), flags))
    }

    /// A further name for a file that the code cannot change would let it.
    fn link(&self, from: &PathArgument, to: &PathArgument, flags: i32) -> Option<io::Result<()>> {
        let file =
            self.find(from, flags & AT_SYMLINK_FOLLOW != 0)?.file.or_else(|| self.missing(from))?;
        let from_rights =
            self.places.rights(&file).ok().filter(|rights| rights.allowed == Allowed::Write)?;
        let (to, to_rights) = self.writable_name(to, false)?;
        (from_rights.direct.min(to_rights.direct) < Allowed::Write)
            .then(|| names::link(&file, &to.path()))
    }

    /// A name that the code may make or remove, and that Landlock would not let it.
    fn name(&self, path: &PathArgument, is_for_folder: bool) -> Option<Name> {
        self.writable_name(path, is_for_folder)
            .filter(|(_, rights)| rights.direct < Allowed::Write)
            .map(|(name, _)| name)
    }

    /// Only a new folder's name may end in a slash.
    fn writable_name(&self, path: &PathArgument, is_for_folder: bool) -> Option<(Name, Rights)> {
        let found = self
            .find(path, false)
            .filter(|found| !found.must_be_folder || is_for_folder || found.file.is_some())?;
        let rights = self
            .places
            .rights_to_name(&found)
            .ok()
            .filter(|rights| rights.allowed == Allowed::Write)?;
        Some((found.name?, rights))
    }

    fn find(&self, path: &PathArgument, follows: bool) -> Option<Found> {
        match resolve::find(self.thread, path.folder, &path.text, follows) {
            Err(cause) if sys::errno(&cause) == ENOENT => self.missing(path),
            found => found.ok(),
        }
    }

    fn missing<T>(&self, path: &PathArgument) -> Option<T> {
        // These can mean something else to the caller than to the keeper.
        let is_own = path.text.as_os_str().is_empty()
            || ["/proc", "/dev"].iter().any(|top| path.text.starts_with(top));
        if is_own { None } else { self.fail(ENOENT) }
    }

    fn fail<T>(&self, errno: i32) -> Option<T> {
        self.failure.set(Some(errno));
        None
    }
}
