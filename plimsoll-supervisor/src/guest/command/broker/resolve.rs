//! Finds what a path of the code's leads to.
//!
//! The path is copied once and opened. The broker judges what it has open, and acts on that same open file, so
//! nothing that the code does meanwhile can redirect it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::caller::Thread;
use crate::sys::abi::{
    ELOOP, ENOENT, ENOTDIR, O_DIRECTORY, O_NOFOLLOW, O_PATH, RESOLVE_NO_MAGICLINKS,
};
use crate::sys::{self, fd};

/// Linux's own limit.
const MAX_LINKS: usize = 40;

/// Its handles only name files.
pub(super) struct Found {
    /// `None` for a path that ends in `.` or `..`, or that names one of the caller's file descriptors.
    pub(super) name: Option<Name>,
    /// `None` if the folder has no such name.
    pub(super) file: Option<File>,
    /// The path ended in a slash.
    pub(super) must_be_folder: bool,
}

/// One name in an open folder.
pub(super) struct Name {
    pub(super) folder: File,
    pub(super) last: OsString,
}

impl Name {
    /// For the calls that do not follow a link at the end of their path.
    pub(super) fn path(&self) -> PathBuf {
        fd::path_of(&self.folder).join(&self.last)
    }
}

impl Found {
    pub(super) fn existing(self) -> io::Result<File> {
        self.file.ok_or(sys::error(ENOENT))
    }
}

/// A relative path starts from the caller's descriptor `folder`. `follows` is about a link at the end.
pub(super) fn find(thread: Thread, folder: i32, path: &Path, follows: bool) -> io::Result<Found> {
    let mut start = path.is_relative().then(|| thread.descriptor(folder)).transpose()?;
    let mut path = path.to_owned();
    let mut must_be_folder = false;
    for _ in 0..MAX_LINKS {
        let whole = |file| Found { name: None, file: Some(file), must_be_folder };
        if let Some(fd) = own_descriptor(&path).filter(|_| follows) {
            return thread.descriptor(fd).map(whole);
        }
        let open =
            |path: &Path| fd::openat2(start.as_ref(), path, O_DIRECTORY, RESOLVE_NO_MAGICLINKS);
        let Some((above, last)) = split(&path) else { return open(&path).map(whole) };
        must_be_folder |= path.as_os_str().as_bytes().ends_with(b"/");
        let name = Name { folder: open(above)?, last: last.into() };
        let file = match fd::openat(&name.folder, last.as_ref(), O_PATH | O_NOFOLLOW, 0) {
            Err(cause) if sys::errno(&cause) == ENOENT => None,
            opened => Some(opened?),
        };
        match file.as_ref().map(File::metadata).transpose()? {
            Some(found) if found.is_symlink() && follows => {
                path = name.path().read_link()?;
                start = Some(name.folder);
            }
            Some(found) if must_be_folder && !found.is_dir() => return Err(sys::error(ENOTDIR)),
            _ => return Ok(Found { name: Some(name), file, must_be_folder }),
        }
    }
    Err(sys::error(ELOOP))
}

/// Here, `/proc/self` would mean the keeper. The C library spells `lchmod` this way.
fn own_descriptor(path: &Path) -> Option<i32> {
    let number = ["/proc/self/fd", "/dev/fd"].iter().find_map(|fds| path.strip_prefix(fds).ok())?;
    number.to_str()?.parse::<u16>().ok().map(i32::from)
}

/// The folder and the last name. `Path` would drop a final `.`.
fn split(path: &Path) -> Option<(&Path, &OsStr)> {
    let bytes = path.as_os_str().as_bytes();
    let bytes = &bytes[..=bytes.iter().rposition(|byte| *byte != b'/')?];
    let (above, last) =
        bytes.split_at(bytes.iter().rposition(|byte| *byte == b'/').map_or(0, |at| at + 1));
    let above = if above.is_empty() { b"." } else { above };
    (last != b"." && last != b"..")
        .then(|| (Path::new(OsStr::from_bytes(above)), OsStr::from_bytes(last)))
}
