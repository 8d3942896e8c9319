//! Turns the changes that a sandbox reports into an OCI layer.
//!
//! The sandbox's code may have written every byte of them. Only a well-formed tree gets through, so that the layer
//! can later be applied to its parent, here or by any other tool.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tar::{EntryType, Header};

use crate::archive::{Kind, Member, malformed, read_name, read_target};
use crate::digest::Digest;
use crate::error::{invalid_data, with_context};
use crate::layer::{MAX_DEPTH, MIN_ENTRY_BYTES, quoted, too_deep, too_large};
use crate::parent::Parent;

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

struct LayerWriter<W: Write> {
    layer: tar::Builder<W>,
    /// The last name, with what it is.
    last: (PathBuf, Kind),
    /// The sizes of the files so far, by a hash of each one's name.
    sizes: HashMap<Digest, u64>,
    size: u64,
    limit: u64,
}

/// Refuses changes that would unpack to more than `limit` bytes.
pub(crate) fn write_layer(
    mut changes: impl Read,
    parent: &Parent,
    to: impl Write,
    limit: u64,
) -> io::Result<()> {
    let last = (PathBuf::new(), Kind::Folder);
    let mut writer = LayerWriter {
        layer: tar::Builder::new(to),
        last,
        sizes: Default::default(),
        size: 0,
        limit,
    };
    while let Some(mut member) = Member::read(&mut changes)? {
        parent.complete(&mut member);
        let mut data = (&mut changes).take(member.data_bytes);
        let added = writer
            .add(&member, parent, &mut data)
            .and_then(|()| if data.limit() == 0 { Ok(()) } else { Err(malformed()) });
        added.map_err(|cause| with_context(quoted(&Path::new("/").join(&member.name)), cause))?;
    }
    writer.add_pending_whiteout()?;
    writer.layer.into_inner()?.flush()
}

impl<W: Write> LayerWriter<W> {
    fn add(&mut self, member: &Member, parent: &Parent, data: &mut impl Read) -> io::Result<()> {
        let name = &member.name;
        let is_opaque = self.last == (name.clone(), Kind::Removed) && member.kind == Kind::Folder;
        if !is_opaque {
            self.check_place(name)?;
            self.add_pending_whiteout()?;
        }
        self.last = (name.clone(), member.kind);
        self.count(member.data_bytes)?;

        let mut header = Header::new_gnu();
        header.set_mode(member.mode & 0o7777);
        header.set_uid(member.uid.into());
        header.set_gid(member.gid.into());
        header.set_mtime(member.modified_ns / 1_000_000_000);
        header.set_size(0);
        match member.kind {
            Kind::Folder => {
                header.set_entry_type(EntryType::Directory);
                self.layer.append_data(&mut header, name, io::empty())?;
                if is_opaque { self.add_marker(&name.join(".wh..wh..opq")) } else { Ok(()) }
            }
            Kind::File => {
                self.sizes.insert(key(name), member.data_bytes);
                header.set_size(member.data_bytes);
                let mut read = Vec::new();
                if let Some(original) = parent.original(member) {
                    data.read_to_end(&mut read)?;
                    if read == original {
                        return Ok(());
                    }
                }
                self.layer.append_data(&mut header, name, read.chain(data))
            }
            Kind::SymbolicLink => {
                header.set_entry_type(EntryType::Symlink);
                append_symlink(
                    &mut self.layer,
                    &mut header,
                    name,
                    &read_target(data, member.data_bytes)?,
                )
            }
            Kind::HardLink => {
                let target = read_name(data, member.data_bytes)?;
                self.count(*self.sizes.get(&key(&target)).ok_or_else(malformed)?)?;
                header.set_entry_type(EntryType::Link);
                self.layer.append_link(&mut header, name, target)
            }
            // A FIFO can have taken a file's place, and no image holds one.
            Kind::Removed | Kind::Fifo => Ok(()),
            Kind::Attributes => Err(malformed()),
        }
    }

    /// Names come in order, each in a folder that has come before. So none is there twice, or lies beneath a link.
    fn check_place(&self, name: &Path) -> io::Result<()> {
        let (last, kind) = &self.last;
        let open_folder = if *kind == Kind::Folder { last } else { last.parent().unwrap_or(last) };
        if name.iter().count() >= MAX_DEPTH {
            Err(too_deep())
        } else if name.file_name().is_some_and(|own| own.as_encoded_bytes().starts_with(b".wh.")) {
            Err(invalid_data("an image takes such a name for the removal of another: rename it"))
        } else if name > last && name.parent().is_some_and(|parent| open_folder.starts_with(parent))
        {
            Ok(())
        } else {
            Err(malformed())
        }
    }

    /// A removal waits for the next member, which may be a new folder of the same name.
    fn add_pending_whiteout(&mut self) -> io::Result<()> {
        let (name, Kind::Removed | Kind::Fifo) = &self.last else { return Ok(()) };
        let own = [".wh.".as_ref(), name.file_name().unwrap_or_default()].join(OsStr::new(""));
        self.add_marker(&name.with_file_name(own))
    }

    fn add_marker(&mut self, name: &Path) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_mode(0);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(0);
        self.layer.append_data(&mut header, name, io::empty())
    }

    fn count(&mut self, bytes: u64) -> io::Result<()> {
        self.size = self.size.saturating_add(bytes.max(MIN_ENTRY_BYTES));
        if self.size <= self.limit { Ok(()) } else { Err(too_large(self.limit)) }
    }
}

/// `append_link` would tidy a short target, and take its last `/` or `.` away.
pub(crate) fn append_symlink(
    layer: &mut tar::Builder<impl Write>,
    header: &mut Header,
    name: &Path,
    target: &Path,
) -> io::Result<()> {
    match header.set_link_name_literal(target.as_os_str().as_encoded_bytes()) {
        Ok(()) => layer.append_data(header, name, io::empty()),
        Err(_) => layer.append_link(header, name, target),
    }
}

fn key(name: &Path) -> Digest {
    Digest::of(name.as_os_str().as_encoded_bytes())
}
