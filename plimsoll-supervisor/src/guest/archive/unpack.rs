//! Applies an archive to a sandbox in which no code has run yet.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::ops::Bound::{Excluded, Unbounded};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use crate::sys::abi::{
    EINVAL, EROFS, O_NOFOLLOW, O_PATH, S_IRUSR, S_ISGID, S_ISUID, S_IWUSR, S_IXUSR, timespec,
};
use crate::sys::{self, fd};
use crate::wire::{CHUNK, Header, Kind, SCRATCH_FOLDERS, SCRATCH_NAME, read_name, read_target};

const OWNER_ALL: u32 = S_IRUSR | S_IWUSR | S_IXUSR;

pub(super) struct Unpacker<'a> {
    /// Only if it is writable.
    root: Option<File>,
    scratch: File,
    skipped: &'a BTreeSet<&'a Path>,
    has_owners: bool,
    /// Folders get their modes and times last, since both would not outlast their filling.
    folders: BTreeMap<PathBuf, (u32, Option<u64>)>,
}

impl<'a> Unpacker<'a> {
    pub(super) fn new(
        root: Option<File>,
        scratch: File,
        skipped: &'a BTreeSet<&'a Path>,
        has_owners: bool,
    ) -> Unpacker<'a> {
        Unpacker { root, scratch, skipped, has_owners, folders: BTreeMap::new() }
    }

    /// `name` is kept at the member that is being unpacked.
    pub(super) fn run(mut self, mut input: impl Read, name: &mut PathBuf) -> io::Result<()> {
        let mut parent: Option<(PathBuf, File)> = None;
        while let Some((header, next)) = Header::read(&mut input)? {
            *name = next;
            let mut data = (&mut input).take(header.data_bytes);
            if !self.is_skipped(name) {
                let up = name.parent().unwrap_or(name);
                let folder = match parent.take().filter(|(last, _)| last == up) {
                    Some((_, folder)) => folder,
                    None => self.open_parent(name)?,
                };
                self.apply(&header, name, &within(&folder, name), &mut data)?;
                parent = Some((up.into(), folder));
            }
            io::copy(&mut data, &mut io::sink())?;
            if data.limit() > 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        // The deepest come first, while their parents are still open.
        while let Some((folder, (mode, modified_ns))) = self.folders.pop_last() {
            *name = folder;
            let handle =
                fd::openat(&self.open_parent(name)?, last(name), fd::FOLDER_HANDLE_FLAGS, 0)?;
            set_mode_and_time(&fd::path_of(&handle), mode, modified_ns)?;
        }
        Ok(())
    }

    /// `path` leads to the member's name through its open folder.
    fn apply(
        &mut self,
        header: &Header,
        name: &Path,
        path: &Path,
        data: &mut impl Read,
    ) -> io::Result<()> {
        let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        if header.kind != Kind::Attributes && !(header.kind == Kind::Folder && is_folder) {
            self.remove(name, path)?;
        }
        match header.kind {
            Kind::Removed => return Ok(()),
            Kind::Stamp => return Err(sys::error(EINVAL)),
            Kind::HardLink => {
                let target = read_name(data, header.data_bytes)?;
                // The first name may lie where this sandbox has a grant.
                if self.is_skipped(&target) {
                    return Err(sys::error(EROFS));
                }
                return fs::hard_link(within(&self.open_parent(&target)?, &target), path);
            }
            Kind::Attributes => {}
            Kind::Folder if is_folder => {}
            Kind::Folder => fs::create_dir(path)?,
            Kind::File => write_sparse(data, &File::create_new(path)?)?,
            Kind::SymbolicLink => symlink(read_target(data, header.data_bytes)?, path)?,
            Kind::Fifo => fd::mkfifo(path)?,
        }
        let handle = fd::open(path, O_PATH | O_NOFOLLOW)?;
        let found = handle.metadata()?;
        if self.has_owners && (found.uid(), found.gid()) != (header.uid, header.gid) {
            lchown(path, Some(header.uid), Some(header.gid))?;
        }
        let modified_ns = Some(header.modified_ns).filter(|_| header.kind != Kind::Attributes);
        if found.is_dir() {
            self.folders.insert(name.into(), (header.mode & !S_ISUID, modified_ns));
        } else if !found.is_symlink() {
            // Without users of its own, the file can be one of the host's.
            let mode = header.mode & if self.has_owners { u32::MAX } else { !(S_ISUID | S_ISGID) };
            set_mode_and_time(&fd::path_of(&handle), mode, modified_ns)?;
        }
        Ok(())
    }

    /// Removes all that is not skipped, and not on the way to something that is.
    fn remove(&mut self, name: &Path, path: &Path) -> io::Result<()> {
        match path.symlink_metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            Ok(found) if found.is_dir() => {
                let folder = self.enter(&fd::open(path, fd::FOLDER_HANDLE_FLAGS)?, name)?;
                let names = fs::read_dir(fd::path_of(&folder))?
                    .map(|entry| Ok(name.join(entry?.file_name())));
                for child in names.collect::<io::Result<Vec<_>>>()? {
                    if !self.is_skipped(&child) {
                        self.remove(&child, &within(&folder, &child))?;
                    }
                }
                let next = self.skipped.range::<&Path, _>((Excluded(name), Unbounded)).next();
                if next.is_some_and(|skipped| skipped.starts_with(name)) {
                    return Ok(());
                }
                self.folders.remove(name);
                fs::remove_dir(path)
            }
            _ => fs::remove_file(path),
        }
    }

    fn is_skipped(&self, name: &Path) -> bool {
        name.ancestors().any(|above| self.skipped.contains(above))
    }

    /// Of the scratch space, only what is in its folders can be named.
    fn open_parent(&mut self, name: &Path) -> io::Result<File> {
        let mut parts = name.parent().unwrap_or(name).iter();
        let (mut folder, mut here) = if name.starts_with(SCRATCH_NAME) {
            parts.next();
            let own =
                parts.clone().next().filter(|part| SCRATCH_FOLDERS.iter().any(|own| own == part));
            own.ok_or(sys::error(EINVAL))?;
            (self.scratch.try_clone()?, PathBuf::from(SCRATCH_NAME))
        } else {
            (self.root.as_ref().ok_or(sys::error(EROFS))?.try_clone()?, PathBuf::new())
        };
        for part in parts {
            here.push(part);
            folder = self
                .enter(&fd::openat(&folder, part.as_ref(), fd::FOLDER_HANDLE_FLAGS, 0)?, &here)?;
        }
        Ok(folder)
    }

    /// Opens a folder to its owner until the end.
    fn enter(&mut self, folder: &File, name: &Path) -> io::Result<File> {
        let mode = folder.metadata()?.mode();
        if !self.has_owners && mode & OWNER_ALL != OWNER_ALL {
            self.folders.entry(name.into()).or_insert((mode, None));
            set_mode_and_time(&fd::path_of(folder), mode | OWNER_ALL, None)?;
        }
        folder.try_clone()
    }
}

/// A sparse file arrives in full, and must not take more room than it did.
fn write_sparse(data: &mut impl Read, file: &File) -> io::Result<()> {
    let (mut piece, mut offset) = (Vec::new(), 0);
    while data.take(CHUNK as u64).read_to_end(&mut piece)? > 0 {
        if piece.iter().any(|byte| *byte != 0) {
            file.write_all_at(&piece, offset)?;
        }
        offset += piece.len() as u64;
        piece.clear();
    }
    file.set_len(offset)
}

fn set_mode_and_time(path: &Path, mode: u32, modified_ns: Option<u64>) -> io::Result<()> {
    // In an overlay, even a change to the same mode would copy the file up.
    if path.metadata()?.mode() & 0o7777 != mode & 0o7777 {
        fs::set_permissions(path, Permissions::from_mode(mode & 0o7777))?;
    }
    let Some(nanos) = modified_ns else { return Ok(()) };
    let time = || timespec {
        tv_sec: (nanos / 1_000_000_000) as i64,
        tv_nsec: (nanos % 1_000_000_000) as i64,
    };
    fd::utimensat(path, Some(&[time(), time()]))
}

fn within(folder: &File, name: &Path) -> PathBuf {
    fd::path_of(folder).join(last(name))
}

fn last(name: &Path) -> &Path {
    name.file_name().unwrap_or_default().as_ref()
}
