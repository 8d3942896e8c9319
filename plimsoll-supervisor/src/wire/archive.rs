//! A sandbox's own files as one stream. Snapshots store it, so its layout changes only with their version.
//!
//! Each member is a [`Header`], a name that is relative to `/`, and its data. Folders come before their content.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use super::codec::{Wire, parse};

/// The folder that holds the scratch folders.
pub const SCRATCH_NAME: &str = "sandbox";
/// The scratch folders, which lie side by side.
pub const SCRATCH_FOLDERS: [&str; 5] = ["work", "home", "tmp", "shm", "var-tmp"];
/// The longest name, and the longest target of a link.
pub const MAX_NAME_BYTES: usize = 4095;
const HEADER_BYTES: usize = 33;

wire! {
    /// What a process does instead of executing a program. It leaves out all that is at or beneath `skipped`.
    pub struct ArchiveRequest { action: ArchiveAction, skipped: Vec<PathBuf> }

    /// The archive moves through that process's standard streams.
    pub enum ArchiveAction {
        Pack { with_scratch: bool },
        Unpack,
        /// The changes to a VM's writable grants. Each file has a stamp, and its content only if that is new.
        PackGrants { known: Vec<Stamped> },
    }

    /// A file, with a number that changes whenever the file does.
    pub struct Stamped { name: PathBuf, stamp: u64 }

    /// Its numbers are little-endian. Owner 0 is both root and the default user.
    #[derive(Copy)]
    pub struct Header { kind: Kind, mode: u32, uid: u32, gid: u32, modified_ns: u64, name_bytes: u32, data_bytes: u64 }

    /// What a member is. It takes one byte, counted from 0.
    #[derive(Copy)]
    pub enum Kind {
        Folder,
        File,
        /// The data is its target.
        SymbolicLink,
        /// The data is the name of an earlier member.
        HardLink,
        /// The image's name is gone, with all beneath it. A later member can take its place.
        Removed,
        Fifo,
        /// Only the mode and the owner of a name that is there already.
        Attributes,
        /// The time holds a file's stamp. It is never stored.
        Stamp,
    }
}

impl Header {
    /// Writes it with its name. The data is to follow.
    pub fn write(mut self, name: &Path, to: &mut impl Write) -> io::Result<()> {
        self.name_bytes = name.as_os_str().len() as u32;
        let mut bytes = Vec::new();
        self.put(&mut bytes);
        bytes.extend(name.as_os_str().as_bytes());
        to.write_all(&bytes)
    }

    /// The next member's header and name, or `None` at the end. The name leads only downwards.
    pub fn read(from: &mut impl Read) -> io::Result<Option<(Header, PathBuf)>> {
        let mut bytes = Vec::new();
        if from.take(HEADER_BYTES as u64).read_to_end(&mut bytes)? == 0 {
            return Ok(None);
        }
        let header: Header = parse(&bytes).ok_or_else(malformed)?;
        Ok(Some((header, read_name(from, header.name_bytes.into())?)))
    }
}

/// Reads a path that leads only downwards.
pub fn read_name(from: &mut impl Read, length: u64) -> io::Result<PathBuf> {
    let name = read_target(from, length)?;
    match name.components().all(|part| matches!(part, Component::Normal(_))) {
        true => Ok(name.components().collect()),
        false => Err(malformed()),
    }
}

/// Reads any path.
pub fn read_target(from: &mut impl Read, length: u64) -> io::Result<PathBuf> {
    if !(1..=MAX_NAME_BYTES as u64).contains(&length) {
        return Err(malformed());
    }
    let mut bytes = vec![0; length as usize];
    from.read_exact(&mut bytes).map(|()| OsString::from_vec(bytes).into())
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the archive is malformed")
}
