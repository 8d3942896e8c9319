//! Judges an open file: what may the code do with it?
//!
//! The real path decides. In a split folder the inodes on the way up must agree, so a protected path stays
//! protected under another spelling on a file system that ignores letter case, or after the host has moved it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::resolve::{Found, Name};
use crate::sys::abi::{O_DIRECTORY, O_PATH, RESOLVE_NO_SYMLINKS};
use crate::sys::fd;
use crate::wire::{Allowed, Inode, Place};

pub(super) struct Places<'a> {
    by_path: BTreeMap<&'a OsStr, &'a Place>,
    by_inode: BTreeMap<Inode, &'a Place>,
    has_hidden: bool,
}

/// See [`Place`].
#[derive(Clone, Copy)]
pub(super) struct Rights {
    pub(super) allowed: Allowed,
    pub(super) direct: Allowed,
}

impl Rights {
    const NONE: Rights = Rights { allowed: Allowed::Nothing, direct: Allowed::Nothing };

    /// Whether the code may do this, and Landlock would deny it.
    pub(super) fn needs_broker(self, needed: Allowed) -> bool {
        self.allowed >= needed && self.direct < needed
    }
}

impl<'a> Places<'a> {
    pub(super) fn new(places: &'a [Place]) -> Places<'a> {
        let mut by_inode = BTreeMap::new();
        for (inode, place) in places.iter().filter_map(|place| Some((place.inode?, place))) {
            // Of two names for one file, the stricter counts.
            let known: &mut &Place = by_inode.entry(inode).or_insert(place);
            if place.allowed < known.allowed {
                *known = place;
            }
        }
        let pinned = places.iter().filter(|place| place.is_pinned);
        Places {
            by_path: pinned.map(|place| (place.path.as_os_str(), place)).collect(),
            by_inode,
            has_hidden: places.iter().any(|place| place.allowed == Allowed::Nothing),
        }
    }

    pub(super) fn has_split(&self) -> bool {
        !self.by_inode.is_empty()
    }

    pub(super) fn has_hidden(&self) -> bool {
        self.has_hidden
    }

    pub(super) fn rights(&self, file: &File) -> io::Result<Rights> {
        // It fails if a folder above the file is renamed meanwhile.
        self.rights_now(file).or_else(|_| self.rights_now(file))
    }

    fn rights_now(&self, file: &File) -> io::Result<Rights> {
        let real = real_path(file)?;
        let Some(place) = real.ancestors().find_map(|above| self.by_path.get(above.as_os_str()))
        else {
            return Ok(Rights::NONE);
        };
        if place.inode.is_none() {
            return Ok(Rights { allowed: place.allowed, direct: place.direct });
        }
        Ok(self.nearest_by_inode(file, &real)?.map_or(Rights::NONE, |nearest| Rights {
            allowed: nearest.allowed.min(place.allowed),
            direct: nearest.direct,
        }))
    }

    /// The rights to make, replace or remove what was found.
    pub(super) fn rights_to_name(&self, found: &Found) -> io::Result<Rights> {
        let Some(Name { folder, last }) = &found.name else { return Ok(Rights::NONE) };
        let inode = found.file.as_ref().map(File::metadata).transpose()?.as_ref().map(Inode::of);
        let is_pinned = self.by_path.contains_key(real_path(folder)?.join(last).as_os_str())
            || inode
                .and_then(|inode| self.by_inode.get(&inode))
                .is_some_and(|place| place.is_pinned);
        let rights = self.rights(folder)?;
        Ok(Rights { allowed: if is_pinned { rights.direct } else { rights.allowed }, ..rights })
    }

    fn nearest_by_inode(&self, file: &File, real: &Path) -> io::Result<Option<&Place>> {
        let found = file.metadata()?;
        let mut inode = Inode::of(&found);
        let mut folder = None;
        while !self.by_inode.contains_key(&inode) {
            let above = match real.parent() {
                Some(parent) if folder.is_none() && !found.is_dir() => {
                    let parent = fd::openat2(None, parent, O_DIRECTORY, RESOLVE_NO_SYMLINKS)?;
                    // A removed file has only its former path. That may be of a protected folder which the host has
                    // moved and then removed, and the code can make another folder there.
                    let entry = fd::path_of(&parent).join(real.file_name().unwrap_or_default());
                    if !is_at(&entry, inode) && self.has_lost_a_protected_folder() {
                        return Ok(None);
                    }
                    parent
                }
                _ => fd::openat(folder.as_ref().unwrap_or(file), "..".as_ref(), O_PATH, 0)?,
            };
            if std::mem::replace(&mut inode, Inode::of(&above.metadata()?)) == inode {
                return Ok(None);
            }
            folder = Some(above);
        }
        Ok(self.by_inode.get(&inode).copied())
    }

    fn has_lost_a_protected_folder(&self) -> bool {
        let mut folders =
            self.by_path.values().filter(|place| place.is_folder && place.allowed < Allowed::Write);
        folders.any(|place| place.inode.is_some_and(|inode| !is_at(&place.path, inode)))
    }
}

fn is_at(path: &Path, inode: Inode) -> bool {
    path.symlink_metadata().is_ok_and(|found| Inode::of(&found) == inode)
}

pub(super) fn real_path(file: &File) -> io::Result<PathBuf> {
    fd::path_of(file).read_link()
}
