//! One name in a writable grant, on the host. It is reached through no link, and changed only as the code could.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use nix::fcntl::OFlag;
use plimsoll_supervisor::wire::{Header, Ids};

use crate::drive::{open_real, shared_bits};

/// What a name was. A folder stays the same while its content changes.
#[derive(Clone, Copy)]
pub(super) struct Version {
    pub(super) mode: u32,
    content: Option<(u64, u64, i64, i64)>,
}

pub(super) struct HostFile {
    parent: File,
    /// It leads through the parent's handle.
    path: PathBuf,
    found: Option<Metadata>,
    expected: Option<Version>,
    /// Whom new names go to, if not the caller.
    owner: Option<Ids>,
    /// The grant itself, whose parent is not granted.
    is_top: bool,
    /// The parent's own mode, while it is opened to its owner.
    parent_mode: Option<Permissions>,
}

impl Version {
    pub(super) fn of(found: &Metadata) -> Version {
        // The time of the last change of any kind would also move when another name of the file is replaced.
        let content = (!found.is_dir())
            .then(|| (found.ino(), found.len(), found.mtime(), found.mtime_nsec()));
        Version { mode: found.mode() & shared_bits(found.is_dir()), content }
    }

    pub(super) fn is_folder(&self) -> bool {
        self.content.is_none()
    }
}

impl HostFile {
    pub(super) fn open(
        path: &Path,
        expected: Option<Version>,
        owner: Option<Ids>,
        is_top: bool,
    ) -> io::Result<HostFile> {
        let parent = open_real(path.parent().unwrap_or(path), OFlag::O_PATH | OFlag::O_DIRECTORY)?;
        let path = through(&parent).join(path.file_name().unwrap_or_default());
        let mut file =
            HostFile { parent, path, found: None, expected, owner, is_top, parent_mode: None };
        // The code may have opened a read-only folder of its own for the moment. Root needs no such thing.
        let closed = file.parent.metadata()?.permissions();
        if !is_top && owner.is_none() && closed.mode() & 0o300 != 0o300 {
            let opened = Permissions::from_mode(closed.mode() | 0o300);
            file.parent_mode =
                fs::set_permissions(through(&file.parent), opened).ok().map(|()| closed);
        }
        file.found = match file.path.symlink_metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => None,
            found => Some(found?),
        };
        Ok(file)
    }

    /// Gives it the content of the file `from`. Others see the old file or the new one, unless it is the grant itself.
    pub(super) fn write(self, from: &Path, header: &Header) -> io::Result<Version> {
        self.check_change()?;
        let fill = |mut file: &File| {
            io::copy(&mut File::open(from)?, &mut file)?;
            file.set_permissions(Permissions::from_mode(header.mode & 0o777))?;
            file.set_modified(UNIX_EPOCH + Duration::from_nanos(header.modified_ns))?;
            file.metadata().map(|found| Version::of(&found))
        };
        if self.is_top {
            let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
            return fill(
                &File::options()
                    .write(true)
                    .truncate(true)
                    .custom_flags(flags.bits())
                    .open(&self.path)?,
            );
        }
        let partial =
            tempfile::Builder::new().prefix(".plimsoll-").tempfile_in(through(&self.parent))?;
        self.owner
            .map_or(Ok(()), |user| fchown(partial.as_file(), Some(user.uid), Some(user.gid)))?;
        let version = fill(partial.as_file())?;
        partial.persist(&self.path).map(|_| version).map_err(|failure| failure.error)
    }

    pub(super) fn link(self, target: &Path) -> io::Result<Version> {
        self.clear()?;
        symlink(target, &self.path)?;
        self.hand_over()
    }

    pub(super) fn make_folder(self) -> io::Result<Version> {
        if let Some(found) = self.found.as_ref().filter(|found| found.is_dir()) {
            return Ok(Version::of(found));
        }
        self.clear()?;
        fs::create_dir(&self.path)?;
        self.hand_over()
    }

    pub(super) fn set_folder_mode(self, mode: u32) -> io::Result<Version> {
        let folder = self.open_folder()?;
        let found = folder.metadata()?;
        self.check_owner(&found)?;
        fs::set_permissions(
            through(&folder),
            Permissions::from_mode(found.mode() & 0o1000 | mode & shared_bits(true)),
        )?;
        folder.metadata().map(|found| Version::of(&found))
    }

    /// A folder goes only if it is empty, so that what the guest never had stays.
    pub(super) fn remove(self) -> io::Result<()> {
        match &self.found {
            None => Ok(()),
            Some(found) if found.is_dir() && !self.is_top => {
                self.check_change().and_then(|()| fs::remove_dir(&self.path))
            }
            Some(_) => self.clear(),
        }
    }

    fn clear(&self) -> io::Result<()> {
        self.check_change()?;
        match &self.found {
            _ if self.is_top => Err(ErrorKind::PermissionDenied.into()),
            Some(_) => fs::remove_file(&self.path),
            None => Ok(()),
        }
    }

    fn check_change(&self) -> io::Result<()> {
        if self.found.as_ref().map(|found| Version::of(found).content)
            != self.expected.map(|version| version.content)
        {
            return Err(io::Error::other("the host has changed it too"));
        }
        match &self.found {
            Some(found) if self.is_top => self.check_owner(found),
            _ => self.check_owner(&self.parent.metadata()?),
        }
    }

    fn check_owner(&self, found: &Metadata) -> io::Result<()> {
        match self.owner {
            Some(user) if user.uid != found.uid() => Err(ErrorKind::PermissionDenied.into()),
            _ => Ok(()),
        }
    }

    fn hand_over(&self) -> io::Result<Version> {
        self.owner.map_or(Ok(()), |user| lchown(&self.path, Some(user.uid), Some(user.gid)))?;
        self.path.symlink_metadata().map(|found| Version::of(&found))
    }

    fn open_folder(&self) -> io::Result<File> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW;
        File::options().read(true).custom_flags(flags.bits()).open(&self.path)
    }
}

impl Drop for HostFile {
    fn drop(&mut self) {
        if let Some(mode) = self.parent_mode.take() {
            let _ = fs::set_permissions(through(&self.parent), mode);
        }
    }
}

fn through(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}
