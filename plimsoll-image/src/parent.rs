//! Sets a sandbox's changes against the image that they were made to.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use plimsoll_core::internal::ATTRIBUTES;

use crate::archive::{Kind, Member};
use crate::attributes::{Attributes, Ownership};
use crate::os;

/// What a sandbox without real users gives as each name's owner.
const NO_OWNER: u32 = u32::MAX;
const SET_IDS: u32 = 0o6000;

#[derive(Default)]
pub(crate) struct Parent {
    root: PathBuf,
    attributes: Attributes,
    /// Whether a sandbox without real users has been given its modes.
    is_saved: bool,
}

impl Parent {
    /// `folder` is the image's, in the store.
    pub(crate) fn open(folder: &Path, is_saved: bool) -> io::Result<Parent> {
        let attributes = Attributes::load(&folder.join(ATTRIBUTES))?;
        Ok(Parent { root: folder.join("root"), attributes, is_saved })
    }

    /// Gives a member the owner and the mode that its sandbox could not show, unless the code has changed that mode.
    pub(crate) fn complete(&self, member: &mut Member) {
        if member.uid != NO_OWNER {
            return;
        }
        (member.uid, member.gid) = (0, 0);
        let Some((known, found)) = self.find(member) else { return };
        let shown = if self.is_saved { known.mode } else { os::mode(&found) & 0o7777 };
        if (member.mode ^ shown) & 0o7777 & !SET_IDS == 0 {
            member.mode = known.mode;
        }
        (member.uid, member.gid) = (known.uid, known.gid);
    }

    /// The content of the file that a member may be a mere copy of. Giving a file its owner at launch copies it.
    pub(crate) fn original(&self, member: &Member) -> Option<Vec<u8>> {
        let (known, found) = self.find(member)?;
        let modified = found.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
        let is_alike = member.kind == Kind::File
            && (member.uid, member.gid, member.mode) == (known.uid, known.gid, known.mode)
            && (member.data_bytes, member.modified_ns.into()) == (found.len(), modified.as_nanos());
        is_alike.then(|| fs::read(self.root.join(&member.name)).ok())?
    }

    /// The attributes name only what lies behind no link.
    fn find(&self, member: &Member) -> Option<(Ownership, fs::Metadata)> {
        let known = self.attributes.get(&member.name)?;
        let found = self.root.join(&member.name).symlink_metadata().ok()?;
        let is_same_kind = match member.kind {
            Kind::Folder => found.is_dir(),
            Kind::File | Kind::HardLink => found.is_file(),
            _ => false,
        };
        is_same_kind.then_some((known, found))
    }
}
