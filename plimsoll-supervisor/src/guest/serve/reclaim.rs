//! Frees the memory that scratch files hold, when they leave too little for any command to start.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::fs::{DirEntry, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use crate::inspect::walk::{self, Found};
use crate::sys::abi::{O_NOFOLLOW, O_NONBLOCK, O_PATH, O_WRONLY, S_IRUSR, S_IWUSR, S_IXUSR};
use crate::sys::fd;
use crate::wire::{FileAnswer, SCRATCH_FOLDERS};

/// About what the kernel holds for each file, beyond its content.
const INODE_BYTES: u64 = 1024;
/// The unit of `st_blocks`.
const BLOCK_BYTES: u64 = 512;
const LARGE_BYTES: u64 = 1 << 20;
/// A file's times come from a coarse clock.
const CLOCK_SLACK: Duration = Duration::from_millis(20);
const MAX_NAMED: usize = 10;

/// Empties files that were written within `age`, the large and the newest first, until `keep` bytes remain.
///
/// Older files are never touched: there was room to start a command beside them.
pub(crate) fn run(work: &File, keep: u64, age: Duration) -> io::Result<FileAnswer> {
    let mut files = HashMap::new();
    if fd::is_on_tmpfs(work) {
        each_file(work, &mut |_, found| _ = files.insert(found.ino(), found))?;
    }
    let size = |file: &Metadata| file.blocks() * BLOCK_BYTES;
    let before: u64 = files.values().map(|file| size(file) + INODE_BYTES).sum();

    let since = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(age + CLOCK_SLACK);
    let changed = |file: &Metadata| Duration::new(file.mtime() as u64, file.mtime_nsec() as u32);
    let mut recent: Vec<_> =
        files.values().filter(|f| size(f) > 0 && changed(f) >= since).collect();
    recent.sort_by_key(|file| Reverse((size(file) >= LARGE_BYTES, changed(file))));
    let mut planned = before;
    let mut chosen = HashSet::new();
    for file in recent {
        if planned > keep {
            planned -= size(file);
            chosen.insert(file.ino());
        }
    }

    let mut after = before;
    let mut count = 0;
    let mut emptied = Vec::new();
    if !chosen.is_empty() {
        each_file(work, &mut |entry, found| {
            // What cannot be emptied still counts, and the host decides by that.
            if chosen.remove(&found.ino())
                && let Ok(name) = empty(entry, &found)
            {
                after = after.saturating_sub(size(&found));
                count += 1;
                if emptied.len() < MAX_NAMED {
                    emptied.push(name);
                }
            }
        })?;
    }
    Ok(FileAnswer::Reclaimed { before, after, count, emptied })
}

/// A grant can be mounted inside the scratch space, and is on another device.
fn each_file(work: &File, visit: &mut dyn FnMut(&DirEntry, Metadata)) -> io::Result<()> {
    let device = work.metadata()?.dev();
    let folders = SCRATCH_FOLDERS.map(|name| fd::path_of(work).join("..").join(name));
    for folder in folders.iter().filter(|folder| folder.is_dir()) {
        walk::walk(folder, S_IRUSR | S_IXUSR, &mut |found| {
            if let Found::File(entry) = found
                && let Ok(file) = entry.metadata()
                && file.is_file()
                && file.dev() == device
            {
                visit(entry, file);
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Unlike removing, this frees the memory whatever other names or descriptors the file has.
fn empty(entry: &DirEntry, seen: &Metadata) -> io::Result<PathBuf> {
    let handle = fd::open(entry.path(), O_PATH | O_NOFOLLOW)?;
    let found = handle.metadata()?;
    let path = fd::path_of(&handle);
    if (found.dev(), found.ino()) != (seen.dev(), seen.ino()) {
        return Err(io::ErrorKind::NotFound.into());
    }
    std::fs::set_permissions(&path, Permissions::from_mode(found.mode() | S_IWUSR))?;
    fd::open(&path, O_WRONLY | O_NONBLOCK)?.set_len(0)?;
    path.read_link()
}
