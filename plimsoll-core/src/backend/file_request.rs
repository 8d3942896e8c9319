use std::path::Path;

use crate::request::Entry;

/// What [`Instance::access`](super::Instance::access) is to do with a path.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum FileRequest<'a> {
    /// Reads part of a regular file, following links. The reply is its content.
    #[non_exhaustive]
    Read {
        /// Where to start.
        offset: u64,
        /// The most bytes to read.
        length: u64,
    },
    /// Writes a regular file, with any missing parent folders.
    #[non_exhaustive]
    Write {
        /// Its whole content.
        bytes: &'a [u8],
        /// Whether to make it executable.
        executable: bool,
    },
    /// The reply has an entry for each name in this folder.
    List,
    /// The reply has one entry, for the path itself. Links are followed.
    Stat,
    /// Makes a folder, with any missing parents.
    CreateDir,
    /// Removes a file, a link or a folder.
    #[non_exhaustive]
    Remove {
        /// Whether a folder goes with all that it holds.
        recursive: bool,
    },
    /// Gives it another path.
    #[non_exhaustive]
    Rename {
        /// The new path.
        to: &'a Path,
    },
}

/// The answer to a [`FileRequest`].
#[derive(Debug)]
#[non_exhaustive]
pub enum FileReply {
    /// The change was made.
    Done,
    /// What was read.
    Content(Vec<u8>),
    /// What was found.
    Entries(Vec<Entry>),
}

impl FileRequest<'_> {
    /// Its name in messages and in the audit log.
    pub fn verb(&self) -> &'static str {
        match self {
            FileRequest::Read { .. } => "read",
            FileRequest::Write { .. } => "write",
            FileRequest::List => "list",
            FileRequest::Stat => "stat",
            FileRequest::CreateDir => "create",
            FileRequest::Remove { .. } => "remove",
            FileRequest::Rename { .. } => "rename",
        }
    }
}
