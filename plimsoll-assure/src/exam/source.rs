//! The host's files and folders that an exam reads.
//!
//! A case's code may be able to write where one lies, and swap it for a link to an answer. So each path is
//! resolved once, and is later opened through no link.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use plimsoll_core::{Error, Request, Result};

const MAX_READ: u64 = 256 << 20;

#[derive(Clone, Debug)]
pub(super) struct Source {
    /// What it is called in a sandbox.
    pub(super) name: OsString,
    /// Its path, with every link resolved.
    pub(super) real: PathBuf,
}

/// A source that stays the same file or folder, whatever happens to its path.
pub(super) struct OpenSource {
    source: Source,
    handle: File,
}

impl Source {
    pub(super) fn resolve(path: &Path) -> io::Result<Source> {
        Ok(Source { name: path.file_name().unwrap_or_default().into(), real: path.canonicalize()? })
    }

    /// It blocks, but never for a FIFO's writer.
    pub(super) fn open(&self) -> Result<OpenSource> {
        let handle = open_real(&self.real).map_err(|cause| self.unreadable(cause))?;
        let found = handle.metadata().map_err(|cause| self.unreadable(cause))?;
        if !found.is_file() && !found.is_dir() {
            return Err(self.unreadable(io::Error::other("it is no regular file or folder")));
        }
        Ok(OpenSource { source: self.clone(), handle })
    }

    /// It blocks.
    pub(super) fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = self.open()?.handle.take(MAX_READ + 1).read_to_end(&mut bytes);
        if read.map_err(|cause| self.unreadable(cause))? as u64 > MAX_READ {
            return Err(self.unreadable(io::Error::other("it is larger than 256 MiB")));
        }
        Ok(bytes)
    }

    fn unreadable(&self, cause: io::Error) -> Error {
        Error::invalid(format!("cannot read {:?}: {cause}", self.real)).with_source(cause)
    }
}

impl OpenSource {
    /// Adds it to the files that `request` copies in. It must stay open until that request has run.
    pub(super) fn copy_into(&self, request: Request) -> Request {
        request.copy_as(&self.source.name, self.handle_path())
    }

    /// Puts its real path into an error that names it by its handle.
    pub(super) fn explain(&self, error: Error) -> Error {
        let given = self.handle_path();
        let real = self.source.real.to_string_lossy();
        let mut message = error.to_string();
        for end in ['/', '"'] {
            let real = format!("{}{end}", real.escape_debug());
            message = message.replace(&format!("{}{end}", given.display()), &real);
        }
        if message == error.to_string() {
            return error;
        }
        Error::new(error.kind(), message).nothing_ran()
    }

    #[cfg(target_os = "linux")]
    fn handle_path(&self) -> PathBuf {
        format!("/proc/thread-self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.handle)).into()
    }

    #[cfg(not(target_os = "linux"))]
    fn handle_path(&self) -> PathBuf {
        self.source.real.clone()
    }
}

#[cfg(target_os = "linux")]
fn open_real(path: &Path) -> io::Result<File> {
    use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
    let how = OpenHow::new()
        .flags(OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    match openat2(AT_FDCWD, path, how) {
        Err(nix::errno::Errno::ELOOP) => Err(io::Error::other(
            "a symbolic link has taken its place since the exam was loaded: keep the exam's files \
             out of writable grants",
        )),
        opened => Ok(opened?.into()),
    }
}

#[cfg(not(target_os = "linux"))]
fn open_real(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    // Windows opens a folder only with FILE_FLAG_BACKUP_SEMANTICS.
    #[cfg(windows)]
    std::os::windows::fs::OpenOptionsExt::custom_flags(&mut options, 0x0200_0000);
    options.read(true).open(path)
}
