//! Applies a tar stream to a folder, as if that folder were the root. Nothing is written outside it.
//!
//! The folder is private to this process, so a path that has been resolved stays as it was.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use plimsoll_core::Setting;
use plimsoll_core::internal::ATTRIBUTES;
use tar::EntryType;

use crate::attributes::Attributes;
use crate::error::{if_present, invalid_data, with_context};
use crate::limited_reader::LimitedReader;
use crate::os;
use crate::padding::Padded;
use crate::whiteout::{self, LayerPaths, PathSet};

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

/// The tar reader holds an entry's long name and attributes in memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// Each entry counts as at least this many bytes, so the size limit bounds their number too.
pub(crate) const MIN_ENTRY_BYTES: u64 = 4096;

const MAX_PATH_BYTES: usize = 4096;
pub(crate) const MAX_DEPTH: usize = 128;

/// A root folder that is being filled.
pub(crate) struct Root {
    pub(crate) path: PathBuf,
    limit: u64,
    /// The bytes that count against `limit` so far.
    size: u64,
    /// The devices and FIFOs that were left out, which a hard link may still name.
    dropped: PathSet,
    pub(crate) attributes: Attributes,
}

/// How a tar stream ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Whole,
    /// After an entry's content, but within a block. Only a digest can tell whether more was to come.
    Unpadded,
}

impl Root {
    pub(crate) fn new(path: PathBuf, limit: u64) -> io::Result<Root> {
        make_folder(&path).map(|()| Root {
            path,
            limit,
            size: 0,
            dropped: PathSet::default(),
            attributes: Attributes::default(),
        })
    }

    /// Applies one layer, with its whiteouts. Devices and FIFOs are left out.
    pub(crate) fn apply(&mut self, layer: impl Read) -> io::Result<Ending> {
        let was_padded = Cell::new(false);
        let layer = Padded::new(layer, &was_padded);
        let remaining = Cell::new(MAX_HEADER_BYTES);
        let limit_error = &|| invalid_data("a tar header is longer than 1 MiB");
        let mut archive =
            tar::Archive::new(LimitedReader { inner: layer, remaining: &remaining, limit_error });
        let mut own = LayerPaths::default();
        for entry in archive.entries()? {
            let mut entry = entry?;
            let name = entry.path()?.into_owned();
            self.add_size(entry.size())?;
            remaining.set(entry.size().saturating_add(MAX_HEADER_BYTES));
            let applied = self.apply_entry(&mut entry, &name, &mut own);
            applied.map_err(|cause| with_context(quoted(&name), cause))?;
            io::copy(&mut entry, &mut io::sink())?;
            if was_padded.get() {
                return Err(with_context(quoted(&name), invalid_data("it is cut short")));
            }
            remaining.set(MAX_HEADER_BYTES);
        }
        Ok(if was_padded.get() { Ending::Unpadded } else { Ending::Whole })
    }

    /// Writes the owners and modes that its layers gave beside it.
    pub(crate) fn finish(self) -> io::Result<()> {
        self.attributes.save(&self.path, &self.path.with_file_name(ATTRIBUTES))
    }

    /// Refuses a path that is too deep, since removing a tree takes a file descriptor for each level.
    pub(crate) fn check_depth(&self, path: &Path) -> io::Result<()> {
        match path.components().count() <= self.path.components().count() + MAX_DEPTH {
            true => Ok(()),
            false => Err(too_deep()),
        }
    }

    pub(crate) fn add_size(&mut self, size: u64) -> io::Result<()> {
        self.size = self.size.saturating_add(size.max(MIN_ENTRY_BYTES));
        match self.size <= self.limit {
            true => Ok(()),
            false => Err(too_large(self.limit)),
        }
    }

    fn apply_entry(
        &mut self,
        entry: &mut tar::Entry<'_, impl Read>,
        name: &Path,
        own: &mut LayerPaths,
    ) -> io::Result<()> {
        let kind = entry.header().entry_type();
        let Some((parent, last)) = self.split(name)?.filter(|_| kind != EntryType::XGlobalHeader)
        else {
            return Ok(());
        };
        match last.as_encoded_bytes().strip_prefix(b".wh.") {
            Some(b".wh..opq") => return own.hide_children(&parent),
            Some(b"" | b"." | b"..") => {
                return Err(invalid_data("it is a whiteout of its own folder"));
            }
            Some(hidden) => return own.hide(&parent.join(os::name(hidden))),
            None => {}
        }

        let path = parent.join(last);
        let missing: Vec<_> = parent.ancestors().take_while(|folder| !folder.is_dir()).collect();
        self.check_depth(&path)?;
        missing.iter().try_for_each(|_| self.add_size(0))?;
        missing.into_iter().rev().try_for_each(make_folder)?;
        own.claim(&path);
        self.attributes.note(path.strip_prefix(&self.path).unwrap_or(&path), entry.header());
        if kind.is_dir() && if_present(path.symlink_metadata())?.is_some_and(|found| found.is_dir())
        {
            return Ok(());
        }
        let target = entry.link_name()?.map(|target| target.into_owned()).unwrap_or_default();
        if kind.is_hard_link() {
            return self.hard_link(&target, &path);
        }

        whiteout::remove(&path)?;
        match kind {
            EntryType::Directory => make_folder(&path),
            EntryType::Symlink => os::symlink(target, path),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                refuse_pax_sparse(entry)?;
                let mode = entry.header().mode()?;
                let size = entry.size();
                let modified =
                    UNIX_EPOCH + Duration::from_secs(entry.header().mtime()?.min(u32::MAX.into()));
                write_file(&path, entry, size, mode, modified)
            }
            _ => {
                self.dropped.insert(&path);
                Ok(())
            }
        }
    }

    /// It links the name itself, and does not follow it.
    fn hard_link(&mut self, target: &Path, path: &Path) -> io::Result<()> {
        let (folder, name) =
            self.split(target)?.ok_or_else(|| invalid_data("it is a hard link to the root"))?;
        let target = folder.join(name);
        let exists = if_present(target.symlink_metadata())?.is_some();
        // Tar writes this for a file that it is given twice.
        if exists && target == path {
            return Ok(());
        }
        whiteout::remove(path)?;
        if !exists && self.dropped.contains(&target) {
            self.dropped.insert(path);
            return Ok(());
        }
        fs::hard_link(target, path)?;
        // The vm tier's drive holds a copy for each name.
        self.add_size(path.symlink_metadata()?.len())
    }

    /// The real folder that holds `name`, and its last part. `None` for the root itself.
    fn split<'a>(&self, name: &'a Path) -> io::Result<Option<(PathBuf, &'a OsStr)>> {
        if name.as_os_str().len() > MAX_PATH_BYTES {
            return Err(too_long());
        }
        if name.components().filter(|part| matches!(part, Component::Normal(_))).count() > MAX_DEPTH
        {
            return Err(too_deep());
        }
        if name.components().any(|part| part == Component::ParentDir) {
            return Err(invalid_data("it points outside the image's root"));
        }
        let parts = name.parent().zip(name.file_name());
        parts.map(|(parent, last)| Ok((resolve(&self.path, parent)?, last))).transpose()
    }
}

/// Follows the links of `name` as a process with `root` for its root would.
pub(crate) fn resolve(root: &Path, name: &Path) -> io::Result<PathBuf> {
    let mut here = root.to_owned();
    let mut rest = name.to_owned();
    'restart: for _ in 0..40 {
        let mut parts = rest.components();
        while let Some(part) = parts.next() {
            // Links can make a short name long.
            if here.as_os_str().len() > root.as_os_str().len() + MAX_PATH_BYTES {
                return Err(too_long());
            }
            match part {
                Component::RootDir => here = root.to_owned(),
                Component::ParentDir if here != root => drop(here.pop()),
                Component::Normal(part) => {
                    let next = here.join(part);
                    if if_present(next.symlink_metadata())?.is_some_and(|found| found.is_symlink())
                    {
                        rest = next.read_link()?.join(parts.as_path());
                        continue 'restart;
                    }
                    here = next;
                }
                _ => {}
            }
        }
        return Ok(here);
    }
    Err(invalid_data("its links form a loop"))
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
        return Err(invalid_data("it is cut short"));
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
    invalid_data(format!(
        "it is larger than the limit of {limit} bytes: raise {}",
        Setting::MAX_SIZE
    ))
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

/// The tar reader would give the map of its holes and the packed data as the content.
fn refuse_pax_sparse(entry: &mut tar::Entry<'_, impl Read>) -> io::Result<()> {
    let mut records = entry.pax_extensions()?.into_iter().flatten().flatten();
    match records.any(|record| record.key_bytes().starts_with(b"GNU.sparse.")) {
        true => Err(invalid_data(
            "it is a sparse file in PAX form: pack it again with `tar --format=gnu`",
        )),
        false => Ok(()),
    }
}

pub(crate) fn quoted(name: &Path) -> String {
    match name.as_os_str().as_encoded_bytes() {
        long if long.len() > MAX_PATH_BYTES => {
            format!("{:?}...", String::from_utf8_lossy(&long[..64]))
        }
        _ => format!("{name:?}"),
    }
}

fn too_long() -> io::Error {
    invalid_data(format!("its path is longer than {MAX_PATH_BYTES} bytes"))
}

pub(crate) fn too_deep() -> io::Error {
    invalid_data(format!("it lies more than {MAX_DEPTH} folders deep"))
}
