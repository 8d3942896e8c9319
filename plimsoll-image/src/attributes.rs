//! The owners and modes that an image's unpacked root cannot show, since all of that is the caller's, and readable.
//!
//! A sandbox with a writable root applies them at its launch. That copies each file, so their size is bounded.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use tar::EntryType::{Continuous, Directory, GNUSparse, Link, Regular};

use crate::archive::{self, Kind, Member};
use crate::error::if_present;

const MAX_NOTED: usize = 20_000;
const MAX_FILE_BYTES: u64 = 64 << 20;

/// By name from the root.
#[derive(Default)]
pub(crate) struct Attributes(BTreeMap<PathBuf, Ownership>);

#[derive(Clone, Copy)]
pub(crate) struct Ownership {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) mode: u32,
}

impl Attributes {
    /// An image that needs none has no file.
    pub(crate) fn load(path: &Path) -> io::Result<Attributes> {
        let mut attributes = Attributes::default();
        if let Some(mut file) = if_present(File::open(path))?.map(BufReader::new) {
            while let Some(Member { name, uid, gid, mode, .. }) = Member::read(&mut file)? {
                attributes.0.insert(name, Ownership { uid, gid, mode });
            }
        }
        Ok(attributes)
    }

    pub(crate) fn get(&self, name: &Path) -> Option<Ownership> {
        self.0.get(name).copied()
    }

    /// Replaces what was known of `name`. It is kept only if it would make a difference to some user.
    pub(crate) fn note(&mut self, name: &Path, header: &tar::Header) {
        self.0.remove(name);
        let id = |id: io::Result<u64>| {
            id.ok().and_then(|id| u32::try_from(id).ok()).filter(|id| *id != u32::MAX).unwrap_or(0)
        };
        let (uid, gid, mode) =
            (id(header.uid()), id(header.gid()), header.mode().unwrap_or(0o755) & 0o7777);
        let is_usual = match header.entry_type() {
            Directory => mode == 0o755,
            Regular | Continuous | GNUSparse | Link => mode & 0o026 == 0o004,
            _ => return,
        };
        // A sandbox has a folder of that name of its own.
        let is_possible =
            self.0.len() < MAX_NOTED && archive::fits(name) && !name.starts_with("sandbox");
        if is_possible && !(is_usual && (uid, gid) == (0, 0)) {
            self.0.insert(name.into(), Ownership { uid, gid, mode });
        }
    }

    /// Writes those of the folders that are still in `root`, and of as many files as fit, smallest first.
    pub(crate) fn save(self, root: &Path, path: &Path) -> io::Result<()> {
        let mut found = Vec::new();
        for (name, ownership) in self.0 {
            let is_real = |part: &Path| {
                root.join(part).symlink_metadata().is_ok_and(|found| !found.is_symlink())
            };
            if name.ancestors().all(is_real) {
                let file = root.join(&name).metadata()?;
                found.push((if file.is_dir() { 0 } else { file.len() }, name, ownership));
            }
        }
        found.sort_by_key(|(size, ..)| *size);
        let mut room = MAX_FILE_BYTES;
        found.retain(|(size, ..)| room.checked_sub(*size).map(|left| room = left).is_some());
        if found.is_empty() {
            return Ok(());
        }
        found.sort_by(|(_, one, _), (_, other, _)| one.cmp(other));
        let mut file = BufWriter::new(File::create_new(path)?);
        for (_, name, Ownership { uid, gid, mode }) in found {
            Member { kind: Kind::Attributes, mode, uid, gid, modified_ns: 0, name, data_bytes: 0 }
                .write(&mut file)?;
        }
        file.flush()
    }
}
