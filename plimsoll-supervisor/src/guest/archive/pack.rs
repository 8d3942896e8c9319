//! Writes the scratch folders, and the upper layers of overlays, as an archive.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Metadata, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::sys::abi::{ENAMETOOLONG, O_NOFOLLOW, O_PATH, S_IRUSR, S_IXUSR};
use crate::sys::{self, fd};
use crate::wire::{CHUNK, Header, Kind, MAX_NAME_BYTES, SCRATCH_FOLDERS, SCRATCH_NAME, Stamped};

/// Each level takes a file descriptor.
const MAX_DEPTH: usize = 512;
/// To `chown` and to the store, this means that a name keeps its owner.
const NO_OWNER: u32 = u32::MAX;

pub(super) struct Packer<'a> {
    output: BufWriter<File>,
    skipped: &'a BTreeSet<&'a Path>,
    has_owners: bool,
    /// The member that is being packed.
    name: &'a mut PathBuf,
    /// Whether that is in an overlay's layer, where a device is a whiteout.
    is_in_layer: bool,
    /// The first name of each file that has several.
    linked: HashMap<(u64, u64), PathBuf>,
    stamps: Option<HashMap<&'a Path, u64>>,
    buffer: Vec<u8>,
}

impl<'a> Packer<'a> {
    pub(super) fn new(
        output: BufWriter<File>,
        skipped: &'a BTreeSet<&'a Path>,
        has_owners: bool,
        name: &'a mut PathBuf,
    ) -> Packer<'a> {
        Packer {
            output,
            skipped,
            has_owners,
            name,
            is_in_layer: false,
            linked: HashMap::new(),
            stamps: None,
            buffer: vec![0; CHUNK],
        }
    }

    /// Gives each file a stamp, and leaves out the content of those whose stamp is known.
    pub(super) fn leave_out(&mut self, known: &'a [Stamped]) {
        self.stamps = Some(known.iter().map(|file| (file.name.as_path(), file.stamp)).collect());
    }

    pub(super) fn add_layer(&mut self, layer: &File) -> io::Result<()> {
        self.is_in_layer = true;
        self.add_content(layer)
    }

    pub(super) fn add_scratch(&mut self, scratch: &File) -> io::Result<()> {
        self.is_in_layer = false;
        for folder in SCRATCH_FOLDERS {
            *self.name = Path::new(SCRATCH_NAME).join(folder);
            // Not every tier has them all.
            if let Some(handle) =
                if_present(fd::openat(scratch, folder.as_ref(), fd::FOLDER_HANDLE_FLAGS, 0))?
            {
                self.add_content(&handle)?;
            }
        }
        Ok(())
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        self.output.flush()
    }

    fn add_content(&mut self, folder: &File) -> io::Result<()> {
        with_access(folder, S_IRUSR | S_IXUSR, self.has_owners, || {
            let names = fs::read_dir(fd::path_of(folder))?.map(|entry| Ok(entry?.file_name()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort();
            for name in names {
                self.name.push(&name);
                if self.name.as_os_str().len() > MAX_NAME_BYTES
                    || self.name.iter().count() > MAX_DEPTH
                {
                    return Err(sys::error(ENAMETOOLONG));
                }
                // A job may have removed it meanwhile.
                if !self.skipped.contains(self.name.as_path())
                    && let Some(handle) =
                        if_present(fd::openat(folder, name.as_ref(), O_PATH | O_NOFOLLOW, 0))?
                {
                    self.add(&handle, &fd::path_of(folder).join(&name))?;
                }
                self.name.pop();
            }
            Ok(())
        })
    }

    /// `path` leads to the name that `handle` was opened by. Sockets are left out.
    fn add(&mut self, handle: &File, path: &Path) -> io::Result<()> {
        let found = handle.metadata()?;
        let kind = found.file_type();
        if kind.is_dir() {
            if self.is_in_layer
                && with_access(handle, S_IRUSR, self.has_owners, || Ok(is_opaque(handle)))?
            {
                self.write(Kind::Removed, &found, &[])?;
            }
            self.write(Kind::Folder, &found, &[])?;
            self.add_content(handle)
        } else if kind.is_symlink() {
            let Some(target) = if_present(path.read_link())? else { return Ok(()) };
            self.write(Kind::SymbolicLink, &found, target.as_os_str().as_bytes())
        } else if kind.is_file() {
            self.add_file(handle, &found)
        } else if kind.is_fifo() {
            self.write(Kind::Fifo, &found, &[])
        } else if kind.is_char_device() && self.is_in_layer {
            self.write(Kind::Removed, &found, &[])
        } else {
            Ok(())
        }
    }

    fn add_file(&mut self, handle: &File, found: &Metadata) -> io::Result<()> {
        let file =
            with_access(handle, S_IRUSR, self.has_owners, || File::open(fd::path_of(handle)))?;
        if let Some(stamps) = &self.stamps {
            let mut hasher = DefaultHasher::new();
            (found.ino(), found.len(), found.ctime(), found.ctime_nsec()).hash(&mut hasher);
            // In memory, a write through a mapping moves no time.
            for offset in (0..found.len()).step_by(CHUNK) {
                let count = file.read_at(&mut self.buffer, offset)?;
                hasher.write(&self.buffer[..count]);
            }
            let stamp = hasher.finish();
            Header { modified_ns: stamp, ..self.header(Kind::Stamp, found, 0) }
                .write(self.name, &mut self.output)?;
            if stamps.get(self.name.as_path()) == Some(&stamp) {
                return Ok(());
            }
        } else if found.nlink() > 1 {
            let first = self
                .linked
                .entry((found.dev(), found.ino()))
                .or_insert_with(|| self.name.clone())
                .clone();
            if first != *self.name {
                return self.write(Kind::HardLink, found, first.as_os_str().as_bytes());
            }
        }
        self.header(Kind::File, found, found.len()).write(self.name, &mut self.output)?;
        // It may grow or shrink meanwhile. `io::copy` would splice, and a spliced page still changes with the file.
        let mut content = file.chain(io::repeat(0)).take(found.len());
        loop {
            match content.read(&mut self.buffer)? {
                0 => return Ok(()),
                count => self.output.write_all(&self.buffer[..count])?,
            }
        }
    }

    fn write(&mut self, kind: Kind, found: &Metadata, data: &[u8]) -> io::Result<()> {
        self.header(kind, found, data.len() as u64).write(self.name, &mut self.output)?;
        self.output.write_all(data)
    }

    fn header(&self, kind: Kind, found: &Metadata, data_bytes: u64) -> Header {
        let (uid, gid) =
            if self.has_owners { (found.uid(), found.gid()) } else { (NO_OWNER, NO_OWNER) };
        let seconds = u64::try_from(found.mtime()).unwrap_or(0);
        let modified_ns =
            seconds.saturating_mul(1_000_000_000).saturating_add(found.mtime_nsec() as u64);
        Header {
            kind,
            mode: found.mode() & 0o7777,
            uid,
            gid,
            modified_ns,
            name_bytes: 0,
            data_bytes,
        }
    }
}

/// Whether a layer's folder hides the one beneath it.
fn is_opaque(folder: &File) -> bool {
    let marks = [c"user.overlay.opaque", c"trusted.overlay.opaque"];
    marks.into_iter().any(|mark| fd::getxattr(&fd::path_of(folder), mark) == Some(b'y'))
}

/// Runs `work` while the owner has these permissions. Root needs none.
fn with_access<T>(
    handle: &File,
    bits: u32,
    is_root: bool,
    work: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let mode = handle.metadata()?.mode();
    if is_root || mode & bits == bits {
        return work();
    }
    let set = |mode| fs::set_permissions(fd::path_of(handle), Permissions::from_mode(mode));
    set(mode | bits)?;
    let outcome = work();
    set(mode).and(outcome)
}

fn if_present<T>(lookup: io::Result<T>) -> io::Result<Option<T>> {
    match lookup {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        lookup => lookup.map(Some),
    }
}
