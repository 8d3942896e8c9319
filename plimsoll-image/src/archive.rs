//! The stream in which a sandbox gives and takes its files. `docs/snapshots.md` has its layout.

use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use crate::error::invalid_data;
use crate::os;

/// The store's own path must fit before it.
const MAX_NAME_BYTES: u64 = 3072;
const MAX_TARGET_BYTES: u64 = 4095;
const MAX_PART_BYTES: usize = 255;

/// In the order of their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Folder,
    File,
    SymbolicLink,
    HardLink,
    Removed,
    Fifo,
    Attributes,
}

/// Its data follows it in the stream.
#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) kind: Kind,
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) modified_ns: u64,
    pub(crate) name: PathBuf,
    pub(crate) data_bytes: u64,
}

impl Member {
    /// `None` at the end. The name leads only downwards.
    pub(crate) fn read(from: &mut impl Read) -> io::Result<Option<Member>> {
        use Kind::{Attributes, Fifo, File, Folder, HardLink, Removed, SymbolicLink};
        let mut number = [0];
        if from.read(&mut number)? == 0 {
            return Ok(None);
        }
        let kinds = [Folder, File, SymbolicLink, HardLink, Removed, Fifo, Attributes];
        let kind = *kinds.get(usize::from(number[0])).ok_or_else(malformed)?;
        let [mode, uid, gid] = [take(from)?, take(from)?, take(from)?].map(u32::from_le_bytes);
        let modified_ns = u64::from_le_bytes(take(from)?);
        let (name_bytes, data_bytes) =
            (u32::from_le_bytes(take(from)?), u64::from_le_bytes(take(from)?));
        let name = read_name(from, name_bytes.into())?;
        Ok(Some(Member { kind, mode, uid, gid, modified_ns, name, data_bytes }))
    }

    pub(crate) fn write(&self, to: &mut impl Write) -> io::Result<()> {
        let name = self.name.as_os_str().as_encoded_bytes();
        let [mode, uid, gid, name_bytes] =
            [self.mode, self.uid, self.gid, name.len() as u32].map(u32::to_le_bytes);
        let [modified, data_bytes] = [self.modified_ns, self.data_bytes].map(u64::to_le_bytes);
        to.write_all(
            &[&[self.kind as u8][..], &mode, &uid, &gid, &modified, &name_bytes, &data_bytes, name]
                .concat(),
        )
    }
}

/// Whether an archive can hold this name.
pub(crate) fn fits(name: &Path) -> bool {
    name.as_os_str().len() as u64 <= MAX_NAME_BYTES
}

/// Reads a path that leads only downwards.
pub(crate) fn read_name(from: &mut impl Read, length: u64) -> io::Result<PathBuf> {
    let name = read_target(from, length)?;
    let is_plain = |part| matches!(part, Component::Normal(part) if part.len() <= MAX_PART_BYTES);
    if !fits(&name) {
        return Err(invalid_data(format!(
            "a path in it is longer than {MAX_NAME_BYTES} bytes: remove that"
        )));
    }
    name.components().all(is_plain).then(|| name.components().collect()).ok_or_else(malformed)
}

/// Reads any path.
pub(crate) fn read_target(from: &mut impl Read, length: u64) -> io::Result<PathBuf> {
    if !(1..=MAX_TARGET_BYTES).contains(&length) {
        return Err(malformed());
    }
    let mut bytes = vec![0; length as usize];
    from.read_exact(&mut bytes)?;
    (!bytes.contains(&0)).then(|| os::name(&bytes).into()).ok_or_else(malformed)
}

pub(crate) fn malformed() -> io::Error {
    invalid_data("the sandbox sent a malformed archive")
}

fn take<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}
