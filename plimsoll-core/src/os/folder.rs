//! Handles on the host's folders, for moving files while sandboxed code may be changing them.
//!
//! Code with a writable grant can put a symbolic link or a FIFO in the place of any name at any moment.
//! So a path is opened one name at a time, no link is followed, and all else is done relative to the handle.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

pub(crate) struct Folder(File);

impl Folder {
    /// Opens a folder that the caller named, through the links in that name.
    pub(crate) fn open(named: &Path) -> io::Result<Folder> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Folder(fs::open(named, flags, Mode::empty())?.into()))
    }

    /// Opens a folder beneath this one, through no link.
    pub(crate) fn open_beneath(&self, path: &Path) -> io::Result<Folder> {
        self.descend(path, false)
    }

    /// Opens an absolute path through no link, and with `create` makes the folders that are missing.
    pub(crate) fn open_real(path: &Path, create: bool) -> io::Result<Folder> {
        Folder::open("/".as_ref())?.descend(path, create)
    }

    /// Opens a regular file that the caller named, through the links in that name.
    pub(crate) fn open_named_file(named: &Path) -> io::Result<File> {
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        regular(fs::open(named, flags, Mode::empty())?.into())
    }

    pub(crate) fn names(&self) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
        let listing = fs::Dir::new(self.open_at(".".as_ref(), OFlags::DIRECTORY, 0)?)?;
        let names =
            listing.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).into()));
        Ok(names.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == "..")))
    }

    /// For a link, it describes the link itself.
    pub(crate) fn metadata(&self, name: &OsStr) -> io::Result<Metadata> {
        self.open_at(name, OFlags::PATH, 0)?.metadata()
    }

    pub(crate) fn read_link(&self, name: &OsStr) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(fs::readlinkat(&self.0, name, [])?.into_bytes()).into())
    }

    /// Opens a regular file for reading. A FIFO in its place is an error, and does not block.
    pub(crate) fn open_file(&self, name: &OsStr) -> io::Result<File> {
        regular(self.open_at(name, OFlags::NONBLOCK | OFlags::NOCTTY, 0)?)
    }

    pub(crate) fn create_new(&self, name: &OsStr, executable: bool) -> io::Result<File> {
        let mode = if executable { 0o777 } else { 0o666 };
        self.open_at(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode)
    }

    pub(crate) fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        Ok(fs::renameat(&self.0, from, &self.0, to)?)
    }

    pub(crate) fn remove_file(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    fn descend(&self, path: &Path, create: bool) -> io::Result<Folder> {
        let mut folder = Folder(self.0.try_clone()?);
        for name in path.iter().filter(|name| *name != "/") {
            let enter = || folder.open_at(name, OFlags::PATH | OFlags::DIRECTORY, 0);
            let mut entered = enter();
            if create && entered.as_ref().is_err_and(|e| e.kind() == io::ErrorKind::NotFound) {
                entered = match fs::mkdirat(&folder.0, name, Mode::from_raw_mode(0o777)) {
                    Ok(()) | Err(Errno::EXIST) => enter(),
                    Err(cause) => Err(cause.into()),
                };
            }
            folder = Folder(entered.map_err(|cause| match cause.kind() {
                io::ErrorKind::NotADirectory => {
                    io::Error::new(cause.kind(), format!("{name:?} is a link or a file"))
                }
                _ => cause,
            })?);
        }
        Ok(folder)
    }

    fn open_at(&self, name: &OsStr, flags: OFlags, mode: u32) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(fs::openat(&self.0, name, flags, Mode::from_raw_mode(mode))?.into())
    }
}

fn regular(file: File) -> io::Result<File> {
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(io::Error::other("it is not a regular file")),
    }
}
