//! The two ways to reach files.
//!
//! The supervisor itself carries out a [`FileAction`], and so keeps to the working folder. A [`PathRequest`]
//! can name any path, and so is carried out behind the wall, by a process that is confined like a command.

use std::ffi::OsString;
use std::path::PathBuf;

/// The exit status of a [`PathRequest`] on a device, a FIFO or a socket. Any other failure gives its `errno`.
pub const NOT_REGULAR: u8 = 255;

wire! {
    /// A request on a name in the working folder. No link is followed.
    pub enum FileAction {
        MakeFolder,
        MakeLink { target: PathBuf },
        /// At offset 0 it replaces whatever file was there.
        Write { offset: u64, bytes: Vec<u8>, executable: bool, modified_ns: Option<u64> },
        Read { offset: u64 },
        List { skip: u64 },
        /// Whether the scratch space is full.
        CheckSpace,
        /// Empties files that were written in the last `age_ms`, until scratch space holds at most `keep`.
        Reclaim { keep: u64, age_ms: u64 },
        /// Makes this user the owner of each part of the name. No code may have run yet.
        Give { user: String },
    }

    /// The answer to a [`FileAction`].
    pub enum FileAnswer {
        Done,
        Failed { errno: i32 },
        NotRegular,
        /// `size` is the whole file's.
        Content { size: u64, bytes: Vec<u8> },
        Listing { entries: Vec<Listed>, next: Option<u64> },
        Space { is_full: bool },
        /// The bytes of memory that files held, and the first few of the `count` that were emptied.
        Reclaimed { before: u64, after: u64, count: u64, emptied: Vec<PathBuf> },
    }

    /// One name in a folder.
    pub struct Listed { name: OsString, kind: ListedKind, mode: u32, modified_ns: Option<u64> }

    /// What a [`Listed`] name is.
    pub enum ListedKind { File { size: u64, executable: bool }, Folder, Link { target: PathBuf }, Other }

    /// What a confined process does instead of executing a program.
    pub struct PathRequest { path: PathBuf, action: PathAction }

    /// Content moves through the process's standard streams. `List` and `Stat` print frames of [`Listed`].
    pub enum PathAction {
        Read { offset: u64, length: u64 },
        Write { executable: bool },
        List,
        Stat,
        MakeFolder,
        Remove { is_recursive: bool },
        Rename { to: PathBuf },
    }
}
