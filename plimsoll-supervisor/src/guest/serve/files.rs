//! Files in the working folder. The code may be changing it meanwhile, so each name is opened one
//! part at a time, no link is followed, and nothing but a regular file is ever read or written.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, lchown};
use std::path::{Component, Path};
use std::time::{Duration, UNIX_EPOCH};

use super::reclaim;
use crate::command::account::Account;
use crate::listing;
use crate::sys::abi::{
    EEXIST, EINVAL, EISDIR, ENOENT, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_NONBLOCK, O_PATH,
    O_RDONLY, O_WRONLY,
};
use crate::sys::{self, fd};
use crate::wire::{CHUNK, FileAction, FileAnswer, ListedKind};

/// A listing that has grown past this goes on in another message.
const MAX_LISTING_BYTES: usize = 4 * CHUNK;
/// What an entry takes in a message, at the most, beyond its name and its target.
const LISTED_OVERHEAD_BYTES: usize = 32;

pub(crate) fn perform(work: &File, name: &Path, action: FileAction) -> FileAnswer {
    attempt(work, name, action).unwrap_or_else(|e| FileAnswer::Failed { errno: sys::errno(&e) })
}

fn attempt(work: &File, name: &Path, action: FileAction) -> io::Result<FileAnswer> {
    let parent = |make| descend(work, name.parent().unwrap_or(name), make);
    let last = Path::new(name.file_name().unwrap_or_default());
    match action {
        FileAction::MakeFolder => descend(work, name, true).map(|_| FileAnswer::Done),
        FileAction::MakeLink { target } => {
            let parent = parent(true)?;
            clear(&parent, last)?;
            std::os::unix::fs::symlink(target, fd::path_of(&parent).join(last))?;
            Ok(FileAnswer::Done)
        }
        FileAction::Write { offset, bytes, executable, modified_ns } => {
            let parent = parent(offset == 0)?;
            let file = if offset == 0 {
                clear(&parent, last)?;
                let mode = if executable { 0o755 } else { 0o644 };
                Some(fd::openat(&parent, last, O_WRONLY | O_CREAT | O_EXCL, mode)?)
            } else {
                open_regular(&parent, last, O_WRONLY)?
            };
            let Some(file) = file else { return Ok(FileAnswer::NotRegular) };
            file.write_all_at(&bytes, offset)?;
            if let Some(nanos) = modified_ns {
                file.set_modified(UNIX_EPOCH + Duration::from_nanos(nanos))?;
            }
            Ok(FileAnswer::Done)
        }
        FileAction::Read { offset } => {
            let Some(file) = open_regular(&parent(false)?, last, O_RDONLY)? else {
                return Ok(FileAnswer::NotRegular);
            };
            let size = file.metadata()?.len();
            let mut bytes = vec![0; size.saturating_sub(offset).min(CHUNK as u64) as usize];
            let count = file.read_at(&mut bytes, offset)?;
            bytes.truncate(count);
            Ok(FileAnswer::Content { size, bytes })
        }
        FileAction::Give { user } => {
            // The command of a user that does not exist is refused.
            if let Some(Account { ids, .. }) =
                Account::find(&user).filter(|found| !found.is_default())
            {
                for part in name.ancestors().filter(|part| part.file_name().is_some()) {
                    let folder = descend(work, part.parent().unwrap_or(part), false)?;
                    let path = fd::path_of(&folder).join(part.file_name().unwrap_or_default());
                    lchown(path, Some(ids.uid), Some(ids.gid))?;
                }
            }
            Ok(FileAnswer::Done)
        }
        FileAction::List { skip } => list(&descend(work, name, false)?, skip),
        FileAction::CheckSpace => Ok(FileAnswer::Space { is_full: fd::is_full(work) }),
        FileAction::Reclaim { keep, age_ms } => {
            reclaim::run(work, keep, Duration::from_millis(age_ms))
        }
    }
}

fn descend(work: &File, path: &Path, make: bool) -> io::Result<File> {
    let mut folder = work.try_clone()?;
    for part in path.components() {
        let Component::Normal(part) = part else { return Err(sys::error(EINVAL)) };
        if make {
            unless(EEXIST, fs::create_dir(fd::path_of(&folder).join(part)))?;
        }
        folder = fd::openat(&folder, part.as_ref(), O_PATH | O_DIRECTORY | O_NOFOLLOW, 0)?;
    }
    Ok(folder)
}

/// Unlinking, not truncating, leaves alone whatever else the name was linked to.
fn clear(folder: &File, name: &Path) -> io::Result<()> {
    unless(ENOENT, fs::remove_file(fd::path_of(folder).join(name)))
}

fn unless(errno: i32, outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|cause| if sys::errno(&cause) == errno { Ok(()) } else { Err(cause) })
}

fn open_regular(folder: &File, name: &Path, access: i32) -> io::Result<Option<File>> {
    let found = fd::openat(folder, name, O_PATH | O_NOFOLLOW, 0)?;
    let kind = found.metadata()?.file_type();
    if kind.is_dir() {
        return Err(sys::error(EISDIR));
    }
    kind.is_file().then(|| fd::open(fd::path_of(&found), access | O_NONBLOCK)).transpose()
}

fn list(folder: &File, skip: u64) -> io::Result<FileAnswer> {
    let mut entries = Vec::new();
    let mut size = 0;
    for (position, entry) in (0..).zip(fs::read_dir(fd::path_of(folder))?).skip(skip as usize) {
        if size > MAX_LISTING_BYTES {
            return Ok(FileAnswer::Listing { entries, next: Some(position) });
        }
        let listed = listing::of_entry(&entry?);
        if let Some(listed) = listed.filter(|listed| listed.kind != ListedKind::Other) {
            let target = if let ListedKind::Link { target } = &listed.kind {
                target.as_os_str().len()
            } else {
                0
            };
            size += listed.name.len() + target + LISTED_OVERHEAD_BYTES;
            entries.push(listed);
        }
    }
    Ok(FileAnswer::Listing { entries, next: None })
}
