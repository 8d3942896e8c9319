//! Read-only drives, as SquashFS. Making one takes no root and no outside program.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use backhand::compression::{CompressionOptions, Compressor, Gzip};
use backhand::{FilesystemCompressor, FilesystemWriter, NodeHeader};
use plimsoll_core::Image;
use plimsoll_core::backend::Access;
use plimsoll_supervisor::view::{Share, USER};
use plimsoll_supervisor::wire::Ids;

/// The grants' drive always has this size, so that a snapshot fits any. It is a sparse file.
const GRANTS_SIZE: u64 = 17 << 30;
const MOST_GRANTED: u64 = 16 << 30;

/// By path on the drive, so parents come first.
type Nodes = BTreeMap<PathBuf, Node>;

struct Node {
    source: PathBuf,
    found: Metadata,
    owner: u32,
    /// A hidden or closed file is there, and empty.
    is_blank: bool,
}

/// The image's drive, which is made on first need and kept with the image.
pub(crate) fn of_image(image: &Image) -> io::Result<PathBuf> {
    let path = image.root().with_file_name("root.squashfs");
    if !path.exists() {
        let mut nodes = Nodes::new();
        gather(image.root(), "/".as_ref(), &|_| false, &[], &mut nodes, &mut { u64::MAX })?;
        write_whole(&path, |file| pack(&nodes, file))?;
    }
    Ok(path)
}

/// An empty drive for the grants, which only the VMM's user can read.
pub(crate) fn blank(path: &Path, borrower: Option<Ids>) -> io::Result<File> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    fchown(&file, borrower.map(|user| user.uid), None)?;
    file.set_len(GRANTS_SIZE).map(|()| file)
}

/// Writes all the grants at their own paths, as they are now. What the code may not read is left out.
pub(crate) fn fill(
    file: &File,
    grants: &[Share],
    caller: Ids,
    borrower: Option<Ids>,
) -> io::Result<()> {
    let (hidden, shown): (Vec<_>, Vec<_>) =
        grants.iter().partition(|share| share.access == Access::Hidden);
    let hidden: Vec<_> = hidden.iter().map(|share| share.path.as_path()).collect();
    let (mut nodes, mut room) = (Nodes::new(), MOST_GRANTED);
    for share in shown {
        // The code stands in for the same user as on the other tiers. Root can read far more than that.
        let user = borrower.map_or(caller, |borrower| share.lender(borrower).unwrap_or(borrower));
        let is_own = |found: &Metadata| caller.uid != 0 || found.uid() == user.uid;
        gather(&share.path, &share.path, &is_own, &hidden, &mut nodes, &mut room)?;
    }
    pack(&nodes, file)
}

/// Others see the file whole or not at all.
pub(crate) fn write_whole(
    path: &Path,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let mut partial = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    write(partial.as_file_mut())?;
    partial.as_file().set_permissions(Permissions::from_mode(0o644))?;
    partial.as_file().sync_all()?;
    partial.persist(path).map(drop).map_err(|failure| failure.error)
}

fn gather(
    top: &Path,
    place: &Path,
    is_own: &dyn Fn(&Metadata) -> bool,
    hidden: &[&Path],
    nodes: &mut Nodes,
    room: &mut u64,
) -> io::Result<()> {
    let mut pending = vec![(top.to_owned(), place.to_owned())];
    while let Some((source, place)) = pending.pop() {
        let Ok(found) = source.symlink_metadata() else { continue };
        let (owner, open_to_others) =
            (if is_own(&found) { USER.uid } else { 0 }, if found.is_dir() { 0o005 } else { 0o004 });
        let is_blank =
            hidden.contains(&source.as_path()) || owner == 0 && found.mode() & open_to_others == 0;
        *room = room.checked_sub(found.len().max(16 << 10)).ok_or_else(|| {
            io::Error::other(
                "they hold over 16 GiB or a million names: grant less, or use an image",
            )
        })?;
        if found.is_dir() && !is_blank {
            // Code in another sandbox could have put a link in its place.
            let folder = reopen(&source, &found).ok();
            let path =
                folder.as_ref().map(|open| format!("/proc/thread-self/fd/{}", open.as_raw_fd()));
            let entries = path.into_iter().flat_map(fs::read_dir).flatten().flatten();
            pending.extend(
                entries
                    .map(|entry| (source.join(entry.file_name()), place.join(entry.file_name()))),
            );
        }
        nodes.insert(place, Node { source, found, owner, is_blank });
    }
    Ok(())
}

fn pack(nodes: &Nodes, file: &File) -> io::Result<()> {
    let mut drive = FilesystemWriter::default();
    // Level 0 stores the data as it is. A launch waits for both the packing and the unpacking.
    let stored =
        CompressionOptions::Gzip(Gzip { compression_level: 0, window_size: 15, strategies: 0 });
    drive.set_compressor(FilesystemCompressor::new(Compressor::Gzip, Some(stored))?);
    drive.set_emit_compression_options(false);
    drive.set_no_duplicate_files(false);
    drive.set_root_mode(0o755);

    for (place, node) in nodes {
        let Some(parent) = place.parent() else { continue };
        if !nodes.contains_key(parent) {
            drive.push_dir_all(parent, NodeHeader::new(0o755, 0, 0, 0))?;
        }
        let Node { source, found, owner, is_blank } = node;
        let modified = found.mtime().clamp(0, u32::MAX.into()) as u32;
        let mut header = NodeHeader::new(found.mode() as u16 & 0o777, *owner, *owner, modified);
        if found.is_dir() {
            drive.push_dir(place, header)?;
        } else if found.is_symlink() {
            drive.push_symlink(source.read_link()?, place, header)?;
        } else if found.is_file()
            && !is_blank
            && nix::unistd::eaccess(source, nix::unistd::AccessFlags::R_OK).is_ok()
        {
            drive.push_file(Content { node, open: None, is_over: false }, place, header)?;
        } else if found.is_file() || *is_blank {
            header.permissions = 0;
            drive.push_file(io::empty(), place, header)?;
        }
    }
    let mut buffered = BufWriter::with_capacity(1 << 20, file);
    drive.write(&mut buffered)?;
    buffered.flush()
}

/// A file that is open only while it is read, since a drive can hold more than a process may open.
struct Content<'a> {
    node: &'a Node,
    open: Option<io::Take<File>>,
    is_over: bool,
}

impl Read for Content<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Node { source, found, .. } = self.node;
        let count = match &mut self.open {
            _ if self.is_over || buffer.is_empty() => return Ok(0),
            Some(file) => file.read(buffer)?,
            None => self.open.insert(reopen(source, found)?.take(found.len())).read(buffer)?,
        };
        if count == 0 {
            (self.open, self.is_over) = (None, true);
        }
        Ok(count)
    }
}

/// Opens what was seen at a real path, through no link.
fn reopen(path: &Path, seen: &Metadata) -> io::Result<File> {
    use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
    let how = OpenHow::new()
        .flags(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let file = File::from(openat2(AT_FDCWD, path, how)?);
    match file.metadata()? {
        now if (now.dev(), now.ino()) == (seen.dev(), seen.ino()) => Ok(file),
        _ => Err(io::Error::other(format!("{path:?} was replaced while it was being read"))),
    }
}
