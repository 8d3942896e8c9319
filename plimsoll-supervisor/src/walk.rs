//! Measures and removes folders that the code has had its hands on.
//!
//! It may have nested them deeper than any path or stack allows, taken away their permissions, or
//! filled them with links. So the walk follows no link, holds one folder open at a time, and climbs
//! through `..` only back to the folder that it came from.

use std::ffi::OsString;
use std::fs::{self, DirEntry, File, Metadata, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// What each name costs at the least, so that empty files are not free.
const LEAST_COST: u64 = 512;

pub(crate) fn remove(top: &Path) -> io::Result<()> {
    let unlink = &mut |entry: &DirEntry| fs::remove_file(entry.path());
    walk(top, 0o700, unlink, &|folder| fs::remove_dir(folder))?;
    fs::remove_dir(top)
}

/// The bytes stored beneath `top`.
///
/// Only with `unlock` does it look into folders that their owner cannot read.
pub(crate) fn measure(top: &Path, unlock: bool) -> u64 {
    let (mut total, mut linked) = (0, std::collections::HashSet::new());
    let folders = std::cell::Cell::new(0);
    let count = &mut |entry: &DirEntry| {
        let found = entry.metadata().ok();
        let found = found.filter(|found| found.nlink() == 1 || linked.insert(found.ino()));
        total += found.map_or(0, |found| found.blocks() * 512).max(LEAST_COST);
        Ok(())
    };
    let count_folder = &|_: &Path| {
        folders.set(folders.get() + 4096);
        Ok(())
    };
    // The code is running, so the tree can change under the walk. The next walk starts afresh.
    let _ = walk(top, if unlock { 0o500 } else { 0 }, count, count_folder);
    total + folders.get()
}

struct Level {
    name: OsString,
    found: Metadata,
    unlocked: bool,
    folders: Vec<OsString>,
}

/// `file` sees all that is not a folder. `left` sees each folder last. A folder that lacks the
/// `needed` permissions gets them for as long as the walk is inside it.
fn walk(
    top: &Path,
    needed: u32,
    file: &mut dyn FnMut(&DirEntry) -> io::Result<()>,
    left: &dyn Fn(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let mut enter = |folder: &File, name: OsString| -> io::Result<Level> {
        let (found, mut folders) = (folder.metadata()?, Vec::new());
        let unlocked = found.mode() & needed != needed && !nix::unistd::geteuid().is_root();
        if unlocked {
            fs::set_permissions(path_of(folder), Permissions::from_mode(found.mode() | needed))?;
        }
        for entry in fs::read_dir(path_of(folder))?.flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.file_name());
            } else {
                file(&entry)?;
            }
        }
        Ok(Level { name, found, unlocked, folders })
    };

    let mut here = open(top)?;
    let mut levels = vec![enter(&here, OsString::new())?];
    while let Some(mut level) = levels.pop() {
        if let Some(name) = level.folders.pop() {
            levels.push(level);
            let below = open(&path_of(&here).join(&name));
            if let Ok((level, below)) = below.and_then(|below| Ok((enter(&below, name)?, below))) {
                levels.push(level);
                here = below;
            }
        } else if let Some(above) = levels.last() {
            let parent = open(&path_of(&here).join(".."))?;
            // Unless the code has changed the mode meanwhile.
            if level.unlocked && here.metadata()?.mode() == level.found.mode() | needed {
                fs::set_permissions(path_of(&here), level.found.permissions())?;
            }
            let found = parent.metadata()?;
            if (found.dev(), found.ino()) != (above.found.dev(), above.found.ino()) {
                return Err(io::Error::other("a folder was moved"));
            }
            here = parent;
            left(&path_of(&here).join(level.name))?;
        }
    }
    Ok(())
}

fn open(folder: &Path) -> io::Result<File> {
    let flags = libc::O_PATH | libc::O_DIRECTORY | libc::O_NOFOLLOW;
    File::options().read(true).custom_flags(flags).open(folder)
}

fn path_of(folder: &File) -> PathBuf {
    format!("/proc/thread-self/fd/{}", folder.as_raw_fd()).into()
}
