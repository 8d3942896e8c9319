//! Measures and removes folders that the code has had its hands on.
//!
//! It may have nested them deeper than any path or stack allows, taken away their permissions, or
//! filled them with links. So the walk follows no link, holds one folder open at a time, and climbs
//! through `..` only back to the folder that it came from. It stays on the file system where it began.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, DirEntry, File, Metadata, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::sys::{FOLDER_HANDLE_FLAGS, is_root};

/// What each name costs at the least, so that empty files are not free.
const MIN_FILE_COST: u64 = 512;
const FOLDER_COST: u64 = 4096;

/// What a walk comes across. The paths lead through an open folder, and hold only during the call.
pub(crate) enum Found<'a> {
    /// Anything that is not a folder.
    File(&'a DirEntry),
    /// A folder, after all that is in it.
    Folder(&'a Path),
}

pub(crate) fn remove(top: &Path) -> io::Result<()> {
    // After most runs it holds only empty folders.
    let mut entries = fs::read_dir(path_of(&open(top)?)).into_iter().flatten().flatten();
    if entries.all(|entry| fs::remove_dir(top.join(entry.file_name())).is_ok())
        && fs::remove_dir(top).is_ok()
    {
        return Ok(());
    }
    walk(top, 0o700, &mut |found| match found {
        Found::File(entry) => fs::remove_file(entry.path()),
        Found::Folder(path) => fs::remove_dir(path),
    })?;
    fs::remove_dir(top)
}

/// The bytes stored beneath `top`. It calls `meanwhile` for each name.
///
/// Only with `unlock` does it look into folders that their owner cannot read.
pub(crate) fn measure(top: &Path, unlock: bool, meanwhile: &mut dyn FnMut()) -> u64 {
    let mut total = 0;
    let mut linked = HashSet::new();
    // The code is running, so the tree can change under the walk. The next walk starts afresh.
    let _ = walk(top, if unlock { 0o500 } else { 0 }, &mut |found| {
        meanwhile();
        total += match found {
            Found::File(entry) => {
                let file =
                    entry.metadata().ok().filter(|f| f.nlink() == 1 || linked.insert(f.ino()));
                file.map_or(0, |file| file.blocks() * 512).max(MIN_FILE_COST)
            }
            Found::Folder(_) => FOLDER_COST,
        };
        Ok(())
    });
    total
}

struct Level {
    name: OsString,
    found: Metadata,
    unlocked: bool,
    folders: Vec<OsString>,
}

/// A folder that lacks the `needed` permissions gets them for as long as the walk is inside it.
pub(crate) fn walk(
    top: &Path,
    needed: u32,
    visit: &mut dyn FnMut(Found<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut here = open(top)?;
    let found = here.metadata()?;
    let device = found.dev();
    let mut levels = vec![enter(&here, OsString::new(), found, needed, visit)?];
    while let Some(mut level) = levels.pop() {
        if let Some(name) = level.folders.pop() {
            levels.push(level);
            let path = path_of(&here).join(&name);
            // After most runs the scratch folders are empty, and this takes half the calls.
            if levels.len() == 1
                && fs::read_dir(&path).is_ok_and(|mut entries| entries.next().is_none())
            {
                visit(Found::Folder(&path))?;
                continue;
            }
            let Ok(below) = open(&path) else { continue };
            let Some(found) = below.metadata().ok().filter(|f| f.dev() == device) else { continue };
            if let Ok(level) = enter(&below, name, found, needed, visit) {
                levels.push(level);
                here = below;
            }
        } else if let Some(above) = levels.last() {
            let parent = open(&path_of(&here).join(".."))?;
            // Unless the code has changed the mode meanwhile.
            if level.unlocked && here.metadata()?.mode() == level.found.mode() | needed {
                set_mode(&here, level.found.mode())?;
            }
            let found = parent.metadata()?;
            if (found.dev(), found.ino()) != (above.found.dev(), above.found.ino()) {
                return Err(io::Error::other("a folder was moved"));
            }
            here = parent;
            visit(Found::Folder(&path_of(&here).join(&level.name)))?;
        }
    }
    Ok(())
}

fn enter(
    folder: &File,
    name: OsString,
    found: Metadata,
    needed: u32,
    visit: &mut dyn FnMut(Found<'_>) -> io::Result<()>,
) -> io::Result<Level> {
    let unlocked = found.mode() & needed != needed && !is_root();
    if unlocked {
        set_mode(folder, found.mode() | needed)?;
    }
    let mut folders = Vec::new();
    for entry in fs::read_dir(path_of(folder))?.map_while(Result::ok) {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            folders.push(entry.file_name());
        } else {
            visit(Found::File(&entry))?;
        }
    }
    Ok(Level { name, found, unlocked, folders })
}

fn open(folder: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(FOLDER_HANDLE_FLAGS).open(folder)
}

fn set_mode(folder: &File, mode: u32) -> io::Result<()> {
    fs::set_permissions(path_of(folder), Permissions::from_mode(mode))
}

/// A path to exactly this open folder, since std has no calls that start from a descriptor.
fn path_of(folder: &File) -> PathBuf {
    format!("/proc/thread-self/fd/{}", folder.as_raw_fd()).into()
}
