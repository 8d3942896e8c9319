use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use crate::error::{Error, Result};

const MAX_PATH_BYTES: usize = 4000;

/// A path inside a sandbox's working folder. It is relative, and has no `..` in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(PathBuf);

impl Name {
    /// Checks `path`. An empty path, or `.`, names the working folder itself.
    pub fn new(path: impl AsRef<Path>) -> Result<Name> {
        let path = path.as_ref();
        let refuse = |why| Err(Error::invalid(format!("cannot use the name {path:?}: {why}")));
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(Error::invalid(format!("a name is longer than {MAX_PATH_BYTES} bytes")));
        }
        if path.as_os_str().as_encoded_bytes().contains(&0) {
            return refuse("it has a NUL byte in it");
        }
        let mut name = PathBuf::new();
        for part in path.components() {
            match part {
                Component::Normal(part) => name.push(part),
                Component::CurDir => {}
                _ => return refuse("give a relative path inside the working folder, without .."),
            }
        }
        Ok(Name(name))
    }

    /// The relative path.
    pub fn as_path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn of_file(path: impl AsRef<Path>) -> Result<Name> {
        match Name::new(path)? {
            name if name == Name::default() => Err(Error::invalid("a file needs a name")),
            name => Ok(name),
        }
    }
}

/// One file, folder or link in a sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    path: PathBuf,
    kind: EntryKind,
    modified: Option<SystemTime>,
    mode: Option<u32>,
}

/// What an [`Entry`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EntryKind {
    /// A regular file.
    File {
        /// Its length in bytes.
        size: u64,
        /// Whether its owner may execute it.
        executable: bool,
    },
    /// A folder.
    Folder,
    /// A symbolic link, with what it points at.
    Link(PathBuf),
    /// A socket, a FIFO or a device.
    Other,
}

impl Entry {
    /// An entry with no time of its own.
    pub fn new(name: Name, kind: EntryKind) -> Entry {
        Entry::at(name.0, kind)
    }

    /// Like [`Entry::new`], at any path.
    pub fn at(path: PathBuf, kind: EntryKind) -> Entry {
        Entry { path, kind, modified: None, mode: None }
    }

    /// Sets its permission bits.
    #[must_use]
    pub fn with_mode(self, mode: u32) -> Entry {
        Entry { mode: Some(mode & 0o7777), ..self }
    }

    /// Sets when it was last changed.
    #[must_use]
    pub fn with_modified(self, time: Option<SystemTime>) -> Entry {
        Entry { modified: time, ..self }
    }

    /// Its path: from the working folder, or absolute if it was asked for by an absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What it is.
    pub fn kind(&self) -> &EntryKind {
        &self.kind
    }

    /// When it was last changed, if known.
    pub fn modified(&self) -> Option<SystemTime> {
        self.modified
    }

    /// Its permission bits, such as `0o644`, if known.
    pub fn mode(&self) -> Option<u32> {
        self.mode
    }

    /// The length of its path, and of its target if it is a link.
    pub(crate) fn name_bytes(&self) -> usize {
        match &self.kind {
            EntryKind::Link(target) => self.path().as_os_str().len() + target.as_os_str().len(),
            _ => self.path().as_os_str().len(),
        }
    }
}
