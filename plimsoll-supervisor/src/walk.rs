//! Measures and removes folders that the code has had its hands on.
//!
//! It may have nested them deeper than any path or stack allows, taken away their permissions, or
//! filled them with links. So the walk follows no link, holds one folder open at a time, and climbs
//! through `..` only back to the folder that it came from.

use std::ffi::{CStr, CString};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use nix::NixPath;
use nix::dir::{Dir, Type};
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat};
use nix::sys::stat::{FileStat, Mode, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

/// What each name costs at the least, so that empty files are not free.
const LEAST_COST: u64 = 512;

pub(crate) fn remove(top: &Path) -> io::Result<()> {
    let file =
        &mut |folder: &File, name: &CStr| Ok(unlinkat(folder, name, UnlinkatFlags::NoRemoveDir)?);
    let left = &|folder: &File, name: &CStr| Ok(unlinkat(folder, name, UnlinkatFlags::RemoveDir)?);
    walk(top, 0o700, file, left)?;
    fs::remove_dir(top)
}

/// The bytes stored beneath `top`.
///
/// Only with `unlock` does it look into folders that their owner cannot read.
pub(crate) fn measure(top: &Path, unlock: bool) -> u64 {
    let (mut total, mut linked) = (0, std::collections::HashSet::new());
    let folders = std::cell::Cell::new(0);
    let count = &mut |folder: &File, name: &CStr| {
        let found =
            look(folder, name).filter(|found| found.st_nlink == 1 || linked.insert(found.st_ino));
        total += found.map_or(0, |found| found.st_blocks as u64 * 512).max(LEAST_COST);
        Ok(())
    };
    let count_folder = &|_: &File, _: &CStr| {
        folders.set(folders.get() + 4096);
        Ok(())
    };
    // The code is running, so the tree can change under the walk. The next walk starts afresh.
    let _ = walk(top, if unlock { 0o500 } else { 0 }, count, count_folder);
    total + folders.get()
}

struct Level {
    name: CString,
    found: Metadata,
    unlocked: bool,
    folders: Vec<CString>,
}

/// `file` sees all that is not a folder. `left` sees each folder last. A folder that lacks the
/// `needed` permissions gets them for as long as the walk is inside it.
fn walk(
    top: &Path,
    needed: u32,
    file: &mut dyn FnMut(&File, &CStr) -> io::Result<()>,
    left: &dyn Fn(&File, &CStr) -> io::Result<()>,
) -> io::Result<()> {
    let mut enter = |folder: &File, name: CString| -> io::Result<Level> {
        let (found, mut folders) = (folder.metadata()?, Vec::new());
        let unlocked = found.mode() & needed != needed && !nix::unistd::geteuid().is_root();
        if unlocked {
            set_mode(folder, found.mode() | needed)?;
        }
        let listing =
            Dir::openat(folder, c".", OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?;
        for entry in listing.into_iter().map_while(Result::ok) {
            let name = entry.file_name();
            let is_folder = match entry.file_type() {
                Some(kind) => kind == Type::Directory,
                None => look(folder, name)
                    .is_some_and(|found| found.st_mode & libc::S_IFMT == libc::S_IFDIR),
            };
            if !is_folder {
                file(folder, name)?;
            } else if name != c"." && name != c".." {
                folders.push(name.into());
            }
        }
        Ok(Level { name, found, unlocked, folders })
    };

    let mut here = open(AT_FDCWD, top)?;
    let mut levels = vec![enter(&here, CString::default())?];
    while let Some(mut level) = levels.pop() {
        if let Some(name) = level.folders.pop() {
            levels.push(level);
            let below = open(&here, &*name);
            if let Ok((level, below)) = below.and_then(|below| Ok((enter(&below, name)?, below))) {
                levels.push(level);
                here = below;
            }
        } else if let Some(above) = levels.last() {
            let parent = open(&here, c"..")?;
            // Unless the code has changed the mode meanwhile.
            if level.unlocked && here.metadata()?.mode() == level.found.mode() | needed {
                set_mode(&here, level.found.mode())?;
            }
            let found = parent.metadata()?;
            if (found.dev(), found.ino()) != (above.found.dev(), above.found.ino()) {
                return Err(io::Error::other("a folder was moved"));
            }
            here = parent;
            left(&here, &level.name)?;
        }
    }
    Ok(())
}

fn open(from: impl AsFd, folder: &(impl NixPath + ?Sized)) -> io::Result<File> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    Ok(openat(from, folder, flags, Mode::empty())?.into())
}

fn look(folder: &File, name: &CStr) -> Option<FileStat> {
    fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW).ok()
}

/// `fchmod` does not take a descriptor that only names a path.
fn set_mode(folder: &File, mode: u32) -> io::Result<()> {
    fs::set_permissions(
        format!("/proc/thread-self/fd/{}", folder.as_raw_fd()),
        Permissions::from_mode(mode),
    )
}
