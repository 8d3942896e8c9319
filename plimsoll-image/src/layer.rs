//! Applies a tar stream to a folder, as if that folder were the root. Nothing is written outside it.
//!
//! The folder is private to this process, so a path that has been resolved stays as it was.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tar::EntryType;

use crate::{bad, os};

/// The tar reader holds an entry's long name and attributes in memory.
const LONGEST_HEADER: u64 = 1 << 20;
/// What each name costs at the least, which bounds their number too.
const LEAST_COST: u64 = 4096;

const DEEPEST: usize = 128;

/// A root folder that is being filled.
pub(crate) struct Root {
    pub(crate) path: PathBuf,
    limit: u64,
    spent: u64,
}

impl Root {
    pub(crate) fn new(path: PathBuf, limit: u64) -> io::Result<Root> {
        make_folder(&path).map(|()| Root { path, limit, spent: 0 })
    }

    /// Applies one layer, with its whiteouts. Devices and FIFOs are left out.
    pub(crate) fn apply(&mut self, layer: impl Read) -> io::Result<()> {
        let allowance = Cell::new(LONGEST_HEADER);
        let mut archive = tar::Archive::new(Rationed { inner: layer, allowance: &allowance });
        let mut own = HashSet::new();
        for entry in archive.entries()? {
            let mut entry = entry?;
            let name = entry.path()?.into_owned();
            self.spend(entry.size())?;
            allowance.set(entry.size() + LONGEST_HEADER);
            let applied = self.apply_entry(&mut entry, &name, &mut own);
            applied.map_err(|cause| io::Error::new(cause.kind(), format!("{name:?}: {cause}")))?;
            io::copy(&mut entry, &mut io::sink())?;
            allowance.set(LONGEST_HEADER);
        }
        Ok(())
    }

    /// Removing a tree takes a descriptor for each level.
    pub(crate) fn admit(&self, path: &Path) -> io::Result<()> {
        match path.components().count() <= self.path.components().count() + DEEPEST {
            true => Ok(()),
            false => Err(bad(format!("it lies more than {DEEPEST} folders deep"))),
        }
    }

    pub(crate) fn spend(&mut self, size: u64) -> io::Result<()> {
        self.spent = self.spent.saturating_add(size.max(LEAST_COST));
        match self.spent <= self.limit {
            true => Ok(()),
            false => Err(too_large(self.limit)),
        }
    }

    fn apply_entry(
        &mut self,
        entry: &mut tar::Entry<'_, impl Read>,
        name: &Path,
        own: &mut HashSet<PathBuf>,
    ) -> io::Result<()> {
        let kind = entry.header().entry_type();
        let Some((parent, last)) = self.split(name)?.filter(|_| kind != EntryType::XGlobalHeader)
        else {
            return Ok(());
        };
        match last.as_encoded_bytes().strip_prefix(b".wh.") {
            Some(b".wh..opq") => {
                return children(&parent).try_for_each(|child| remove_lower(&child, own));
            }
            Some(b"" | b"." | b"..") => return Err(bad("it is a whiteout of its own folder")),
            Some(hidden) => return remove_lower(&parent.join(os::name(hidden)), own),
            None => {}
        }

        let path = parent.join(last);
        let missing: Vec<_> = parent.ancestors().take_while(|folder| !folder.is_dir()).collect();
        self.admit(&path)?;
        missing.iter().try_for_each(|_| self.spend(0))?;
        missing.into_iter().rev().try_for_each(make_folder)?;
        own.extend(path.ancestors().take_while(|up| *up != self.path).map(Path::to_owned));
        if kind.is_dir() && path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            return Ok(());
        }
        remove_lower(&path, &HashSet::new())?;

        let target = entry.link_name()?.map(|target| target.into_owned()).unwrap_or_default();
        match kind {
            EntryType::Directory => make_folder(&path),
            EntryType::Symlink => os::symlink(target, path),
            // It links the name itself, and does not follow it.
            EntryType::Link => match self.split(&target)? {
                Some((folder, name)) => {
                    fs::hard_link(folder.join(name), &path)?;
                    // The vm tier's drive holds a copy for each name.
                    self.spend(path.symlink_metadata()?.len())
                }
                None => Err(bad("it is a hard link to the root")),
            },
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let (mode, size) = (entry.header().mode()?, entry.size());
                let modified =
                    UNIX_EPOCH + Duration::from_secs(entry.header().mtime()?.min(u32::MAX.into()));
                write_file(&path, entry, size, mode, modified)
            }
            _ => Ok(()),
        }
    }

    /// The real folder that holds `name`, and its last part. `None` for the root itself.
    fn split<'a>(&self, name: &'a Path) -> io::Result<Option<(PathBuf, &'a OsStr)>> {
        if name.components().any(|part| part == Component::ParentDir) {
            return Err(bad("it points outside the image's root"));
        }
        let parts = name.parent().zip(name.file_name());
        parts.map(|(parent, last)| Ok((resolve(&self.path, parent)?, last))).transpose()
    }
}

/// Follows the links of `name` as a process with `root` for its root would.
pub(crate) fn resolve(root: &Path, name: &Path) -> io::Result<PathBuf> {
    let (mut here, mut rest) = (root.to_owned(), name.to_owned());
    'restart: for _ in 0..40 {
        let mut parts = rest.components();
        while let Some(part) = parts.next() {
            match part {
                Component::RootDir => here = root.to_owned(),
                Component::ParentDir if here != root => drop(here.pop()),
                Component::Normal(part) => match here.join(part).read_link() {
                    Ok(target) => {
                        rest = target.join(parts.as_path());
                        continue 'restart;
                    }
                    Err(_) => here.push(part),
                },
                _ => {}
            }
        }
        return Ok(here);
    }
    Err(bad("its links form a loop"))
}

/// The code is none of the image's users, so all is readable to it, and nothing is setuid.
pub(crate) fn write_file(
    path: &Path,
    content: &mut impl Read,
    size: u64,
    mode: u32,
    modified: SystemTime,
) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    if io::copy(&mut content.take(size), &mut file)? != size {
        return Err(bad("it is cut short"));
    }
    os::set_mode(path, if mode & 0o111 == 0 { 0o644 } else { 0o755 })?;
    // Python checks its compiled files against this.
    file.set_modified(modified)
}

pub(crate) fn make_folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path)?;
    os::set_mode(path, 0o755)
}

pub(crate) fn too_large(limit: u64) -> io::Error {
    bad(format!("it is larger than the limit of {limit} bytes: raise --max-size"))
}

/// Tells gzip and zstd by their first bytes, since media types are often wrong.
pub(crate) fn decompress<'a>(stream: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut stream = BufReader::with_capacity(128 << 10, stream);
    Ok(match stream.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(stream)?)
        }
        _ => Box::new(stream),
    })
}

/// A whiteout hides only what lower layers put there, and not what its `own` layer did.
fn remove_lower(path: &Path, own: &HashSet<PathBuf>) -> io::Result<()> {
    match (path.symlink_metadata().map(|found| found.is_dir()), own.contains(path)) {
        (Ok(true), true) => children(path).try_for_each(|child| remove_lower(&child, own)),
        (Ok(true), false) => fs::remove_dir_all(path),
        (Ok(false), false) => fs::remove_file(path),
        _ => Ok(()),
    }
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect::<Vec<_>>().into_iter()
}

struct Rationed<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| bad("a tar header is longer than 1 MiB"))?);
        Ok(count)
    }
}
