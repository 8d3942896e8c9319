//! Read-only drives, as SquashFS. Making one takes no root and no outside program.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use backhand::compression::{CompressionOptions, Compressor, Gzip};
use backhand::{FilesystemCompressor, FilesystemWriter, NodeHeader};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2, readlinkat};
use nix::unistd::{AccessFlags, eaccess};
use plimsoll_core::Image;
use plimsoll_core::backend::Access;
use plimsoll_supervisor::NOBODY;
use plimsoll_supervisor::mounts::{Share, USER};
use plimsoll_supervisor::wire::Ids;

#[cfg(test)]
mod tests;

/// The grants' drive always has this size, so that a snapshot fits any. It is a sparse file.
const GRANTS_SIZE: u64 = 17 << 30;
const MAX_GRANTED_BYTES: u64 = 16 << 30;

/// By path on the drive, so parents come first.
type Nodes = BTreeMap<PathBuf, Node>;

struct Node {
    source: PathBuf,
    found: Metadata,
    owner: u32,
    kind: Kind,
}

enum Kind {
    /// With the names in it. A hidden or closed folder has none.
    Folder(Vec<OsString>),
    Link(OsString),
    File,
    /// A hidden or closed file is there, and empty.
    Blank,
    /// A device, a socket or a FIFO, which is left out.
    Special,
}

/// A tree of the host, and how it goes onto a drive.
struct Tree<'a> {
    top: &'a Path,
    place: &'a Path,
    is_own: &'a dyn Fn(&Metadata) -> bool,
    hidden: &'a HashSet<&'a Path>,
    /// A grant may hold names that come and go, or that the caller may not read. An image may not.
    is_grant: bool,
    /// Whether the guest has a root that no mode keeps out. The code's own files are then root's.
    has_root: bool,
}

/// The image's drive, which is made on first need and kept with the image.
pub(crate) fn of_image(image: &Image) -> io::Result<PathBuf> {
    let path = image.root().with_file_name("root.squashfs");
    if !path.exists() {
        let mut nodes = Nodes::new();
        let tree = Tree {
            top: image.root(),
            place: "/".as_ref(),
            is_own: &|_| false,
            hidden: &HashSet::new(),
            is_grant: false,
            has_root: false,
        };
        tree.gather(&mut nodes, &mut { u64::MAX })?;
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
///
/// Returns what was found at each path.
pub(crate) fn fill(
    file: &File,
    grants: &[Share],
    caller: Ids,
    borrower: Option<Ids>,
    has_root: bool,
) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let (hidden, shown): (Vec<_>, Vec<_>) =
        grants.iter().partition(|share| share.access == Access::Hidden);
    let hidden: HashSet<_> = hidden.iter().map(|share| share.path.as_path()).collect();
    let mut nodes = Nodes::new();
    let mut room = MAX_GRANTED_BYTES;
    for share in shown {
        // The code stands in for the same user as on the other tiers. Root can read far more than that.
        let user = borrower.map_or(caller, |borrower| share.lender(borrower).unwrap_or(borrower));
        let is_own = |found: &Metadata| caller.uid != 0 || found.uid() == user.uid;
        let top = &share.path;
        let tree =
            Tree { top, place: top, is_own: &is_own, hidden: &hidden, is_grant: true, has_root };
        tree.gather(&mut nodes, &mut room)?;
    }
    pack(&nodes, file)?;
    let whole =
        nodes.into_iter().filter(|(_, node)| !matches!(node.kind, Kind::Blank | Kind::Special));
    Ok(whole.map(|(path, node)| (path, node.found)).collect())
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

impl Tree<'_> {
    fn gather(&self, nodes: &mut Nodes, room: &mut u64) -> io::Result<()> {
        let mut pending = vec![(self.top.to_owned(), self.place.to_owned())];
        while let Some((source, place)) = pending.pop() {
            let is_top = source == self.top;
            let node = match self.inspect(&source) {
                Ok(Node { kind: Kind::Link(_), .. }) if is_top => {
                    return Err(unreadable(&source, replaced()));
                }
                Ok(node) => node,
                Err(cause) if self.is_grant && !is_top && is_gone_or_closed(&cause) => continue,
                Err(cause) => return Err(unreadable(&source, cause)),
            };
            *room = room.checked_sub(node.found.len().max(16 << 10)).ok_or_else(|| {
                io::Error::other(
                    "they hold over 16 GiB or a million names: grant less, or use an image",
                )
            })?;
            if let Kind::Folder(names) = &node.kind {
                pending.extend(names.iter().map(|name| (source.join(name), place.join(name))));
            }
            nodes.insert(place, node);
        }
        Ok(())
    }

    /// Learns everything through one handle, since code in another sandbox can swap any name on the path.
    fn inspect(&self, source: &Path) -> io::Result<Node> {
        let handle = open_real(source, OFlag::O_PATH | OFlag::O_NOFOLLOW)?;
        let handle_path = format!("/proc/thread-self/fd/{}", handle.as_raw_fd());
        let found = handle.metadata()?;
        let is_own = (self.is_own)(&found);
        let owner = match (is_own, self.has_root) {
            (true, false) => USER.uid,
            (false, true) => NOBODY.uid,
            _ => 0,
        };
        let open_to_others = if found.is_dir() { 0o005 } else { 0o004 };
        let allowed = found.mode() & open_to_others;
        let is_closed = allowed == 0 || self.has_root && allowed != open_to_others;
        let mut is_blank = self.hidden.contains(source) || !is_own && is_closed;
        if !is_blank && (found.is_dir() || found.is_file()) {
            match eaccess(handle_path.as_str(), AccessFlags::R_OK) {
                Err(Errno::EACCES | Errno::EPERM) if self.is_grant => is_blank = true,
                checked => checked?,
            }
        }
        let kind = if found.is_symlink() {
            Kind::Link(readlinkat(&handle, "")?)
        } else if found.is_dir() && is_blank {
            Kind::Folder(Vec::new())
        } else if found.is_dir() {
            let names = fs::read_dir(handle_path)?.map(|entry| Ok(entry?.file_name()));
            Kind::Folder(names.collect::<io::Result<_>>()?)
        } else if is_blank {
            Kind::Blank
        } else if found.is_file() {
            Kind::File
        } else {
            Kind::Special
        };
        Ok(Node { source: source.to_owned(), found, owner, kind })
    }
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
        let Node { found, owner, kind, .. } = node;
        let modified = found.mtime().clamp(0, u32::MAX.into()) as u32;
        let mut header = NodeHeader::new(
            (found.mode() & shared_bits(found.is_dir())) as u16,
            *owner,
            *owner,
            modified,
        );
        match kind {
            Kind::Folder(_) => drive.push_dir(place, header)?,
            Kind::Link(target) => drive.push_symlink(target, place, header)?,
            Kind::File => {
                drive.push_file(Content { node, open: None, is_over: false }, place, header)?;
            }
            Kind::Blank => {
                header.permissions = 0;
                drive.push_file(io::empty(), place, header)?;
            }
            Kind::Special => {}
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
        let read = match &mut self.open {
            _ if self.is_over || buffer.is_empty() => return Ok(0),
            Some(file) => file.read(buffer),
            None => reopen(source, found)
                .and_then(|file| self.open.insert(file.take(found.len())).read(buffer)),
        };
        let count = read.map_err(|cause| unreadable(source, cause))?;
        if count == 0 {
            (self.open, self.is_over) = (None, true);
        }
        Ok(count)
    }
}

/// Opens the regular file that was seen at a real path. It does not wait if a FIFO is there now.
fn reopen(path: &Path, seen: &Metadata) -> io::Result<File> {
    let file = open_real(path, OFlag::O_NONBLOCK | OFlag::O_NOCTTY)?;
    let now = file.metadata()?;
    // A new FIFO can be given the number of a file that was just removed.
    if !now.is_file() || (now.dev(), now.ino()) != (seen.dev(), seen.ino()) {
        return Err(replaced());
    }
    Ok(file)
}

/// The bits of a mode that pass between the host and the guest. On a folder, setgid only hands down its group.
pub(crate) fn shared_bits(is_folder: bool) -> u32 {
    if is_folder { 0o2777 } else { 0o777 }
}

/// Opens a real path, through no symbolic link.
pub(crate) fn open_real(path: &Path, flags: OFlag) -> io::Result<File> {
    let how =
        OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    match openat2(AT_FDCWD, path, how) {
        Err(Errno::ELOOP) => Err(replaced()),
        opened => Ok(opened?.into()),
    }
}

fn is_gone_or_closed(cause: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    matches!(cause.kind(), NotFound | NotADirectory | PermissionDenied)
}

fn replaced() -> io::Error {
    io::Error::other("it was replaced while it was being read: try again once nothing changes it")
}

fn unreadable(path: &Path, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("{path:?}: {cause}"))
}
