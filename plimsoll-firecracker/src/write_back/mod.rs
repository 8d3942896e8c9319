//! Brings a guest's changes to its copy of the writable grants back to the host.
//!
//! After each command the guest lists all that differs from its drive. A name is changed on the host only if the host
//! has left it alone since the guest last had it. Otherwise the host's version stays, and the guest's is kept aside.

mod host_file;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use host_file::{HostFile, Version};
use plimsoll_core::backend::Access;
use plimsoll_core::internal::{clip, random_id};
use plimsoll_core::{Note, NoteKind};
use plimsoll_supervisor::GrantWriter;
use plimsoll_supervisor::mounts::{Rules, Share};
use plimsoll_supervisor::wire::{Header, Ids, Kind, Stamped, read_target};
use tempfile::NamedTempFile;

use crate::drive::shared_bits;

#[cfg(test)]
mod tests;

const MAX_NAMED: usize = 5;
/// The drive holds no more names either.
const MAX_NAMES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct WriteBack {
    grants: Vec<Share>,
    /// The code's user, if the caller is root and could change far more than that user.
    borrower: Option<Ids>,
    /// The folder for the newest of the guest's versions that could not be put in their places.
    aside: PathBuf,
    /// The host's names that the guest has, as they were when it got them.
    on_host: BTreeMap<PathBuf, Version>,
    /// The names in the guest's last list, each with a stamp of what it was.
    in_guest: BTreeMap<PathBuf, Stamp>,
}

#[derive(Clone, PartialEq)]
enum Stamp {
    File(u64),
    Link(PathBuf),
    Folder { mode: u32 },
    Removed,
}

/// One list that is being applied.
struct Pass<'a> {
    state: &'a mut WriteBack,
    rules: Rules<'a>,
    grants: &'a [Share],
    listed: BTreeMap<PathBuf, Stamp>,
    /// The names beneath which the drive's files are gone, if that is news.
    removed: BTreeSet<PathBuf>,
    new_modes: Vec<(PathBuf, u32)>,
    refused: Vec<(PathBuf, io::Error)>,
}

impl WriteBack {
    /// `found` is what went onto the drive.
    pub(crate) fn new(
        grants: Vec<Share>,
        found: Vec<(PathBuf, Metadata)>,
        borrower: Option<Ids>,
        state_root: &Path,
    ) -> WriteBack {
        let rules = Rules::of(&grants);
        let writable = found.into_iter().filter(|(path, _)| is_writable(&rules, path));
        let on_host = writable.map(|(path, found)| (path, Version::of(&found))).collect();
        let aside = new_aside(state_root);
        WriteBack { grants, borrower, aside, on_host, in_guest: BTreeMap::new() }
    }

    pub(crate) fn for_copy(&self) -> WriteBack {
        WriteBack { aside: new_aside(&self.aside), ..self.clone() }
    }
}

impl GrantWriter for WriteBack {
    fn known(&self) -> Vec<Stamped> {
        let file = |(path, stamp): (&PathBuf, &Stamp)| match stamp {
            Stamp::File(stamp) => {
                Some(Stamped { name: path.iter().skip(1).collect(), stamp: *stamp })
            }
            _ => None,
        };
        self.in_guest.iter().filter_map(file).collect()
    }

    fn apply(&mut self, mut changes: &mut dyn Read) -> Option<Note> {
        let grants = self.grants.clone();
        let (listed, removed, new_modes, refused) = Default::default();
        let mut pass = Pass {
            state: self,
            rules: Rules::of(&grants),
            grants: &grants,
            listed,
            removed,
            new_modes,
            refused,
        };
        let read = pass.take_all(&mut changes);
        pass.finish(read)
    }
}

impl Pass<'_> {
    fn take_all(&mut self, changes: &mut impl Read) -> io::Result<()> {
        let mut stamp = 0;
        while let Some((header, name)) = Header::read(changes)? {
            let (path, mut data) = (Path::new("/").join(name), changes.take(header.data_bytes));
            let now = match header.kind {
                _ if self.listed.len() == MAX_NAMES => {
                    return Err(io::Error::other("there are over a million"));
                }
                Kind::Stamp => {
                    stamp = header.modified_ns;
                    // If it is new, its content follows.
                    self.state
                        .in_guest
                        .get(&path)
                        .filter(|was| **was == Stamp::File(stamp))
                        .cloned()
                }
                Kind::File => Some(Stamp::File(stamp)),
                Kind::Folder => Some(Stamp::Folder { mode: header.mode }),
                Kind::SymbolicLink => Some(Stamp::Link(read_target(&mut data, header.data_bytes)?)),
                // A FIFO is not written back, but it may have taken a file's place.
                Kind::Removed | Kind::Fifo => Some(Stamp::Removed),
                Kind::HardLink | Kind::Attributes => return Err(io::ErrorKind::InvalidData.into()),
            };
            if let Some(now) = now.filter(|_| is_writable(&self.rules, &path)) {
                if now == Stamp::Removed {
                    self.removed.insert(path.clone());
                } else if self.state.in_guest.get(&path) != Some(&now) {
                    self.change(&path, &now, &header, &mut data)?;
                }
                self.listed.insert(path, now);
            }
            io::copy(&mut data, &mut io::sink())?;
        }
        Ok(())
    }

    /// It fails only if the list cannot be read on.
    fn change(
        &mut self,
        path: &Path,
        now: &Stamp,
        header: &Header,
        data: &mut io::Take<impl Read>,
    ) -> io::Result<()> {
        let mut arrived = None;
        if let Stamp::File(_) = now {
            make_private(&self.state.aside)?;
            io::copy(data, arrived.insert(NamedTempFile::new_in(&self.state.aside)?))?;
            if data.limit() > 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let was_folder = self.state.on_host.get(path).is_some_and(Version::is_folder);
        let is_folder = matches!(now, Stamp::Folder { .. });
        if was_folder && !is_folder {
            self.remove_tree(path);
        }
        let changed = self.open(path).and_then(|file| match (&arrived, now) {
            (Some(content), _) => file.write(content.path(), header),
            (_, Stamp::Link(target)) => file.link(target),
            _ => file.make_folder(),
        });
        match changed {
            Ok(version) => {
                // Only a mode that the guest has changed replaces the host's.
                if is_folder
                    && (!was_folder
                        || self.state.on_host[path].mode != header.mode & shared_bits(true))
                {
                    self.new_modes.push((path.into(), header.mode));
                }
                if !(is_folder && was_folder) {
                    self.state.on_host.insert(path.into(), version);
                }
            }
            Err(cause) => {
                self.refused.push((path.into(), cause));
                arrived.map_or(Ok(()), |content| self.keep_aside(path, content))?;
            }
        }
        Ok(())
    }

    /// It replaces whatever the guest had at that name before, or as a file on the way to it.
    fn keep_aside(&self, path: &Path, content: NamedTempFile) -> io::Result<()> {
        let name = path.strip_prefix("/").unwrap_or(path);
        let kept = self.state.aside.join(name);
        let _ = fs::remove_dir_all(&kept);
        for folder in name.ancestors().skip(1) {
            let _ = fs::remove_file(self.state.aside.join(folder));
        }
        make_private(kept.parent().unwrap_or(&kept))?;
        content.persist(kept).map(drop).map_err(|failure| failure.error)
    }

    fn finish(mut self, read: io::Result<()>) -> Option<Note> {
        if read.is_ok() {
            // A name that only the guest's changes had leaves no mark when it goes.
            let gone =
                self.state.in_guest.keys().filter(|path| !self.listed.contains_key(*path)).cloned();
            for path in Vec::from_iter(gone.chain(std::mem::take(&mut self.removed))) {
                self.remove_tree(&path);
            }
            self.state.in_guest.clear();
        }
        for (path, mode) in std::mem::take(&mut self.new_modes).into_iter().rev() {
            match self.open(&path).and_then(|folder| folder.set_folder_mode(mode)) {
                Ok(version) => drop(self.state.on_host.insert(path, version)),
                Err(cause) => self.refused.push((path, cause)),
            }
        }
        self.state.in_guest.append(&mut self.listed);
        let aside = &self.state.aside;
        let is_any_kept = fs::remove_dir(aside).is_err() && aside.exists();

        let named = self
            .refused
            .iter()
            .take(MAX_NAMED)
            .map(|(path, why)| format!("{} ({why})", clip(&format!("{path:?}"), 300)));
        let mut problems: Vec<_> = named.collect();
        problems.extend(
            self.refused.len().checked_sub(MAX_NAMED + 1).map(|more| format!("{} more", more + 1)),
        );
        problems.extend(read.err().map(|cause| format!("the rest ({cause})")));
        let kept = if is_any_kept {
            format!(". The sandbox's versions are in {aside:?}")
        } else {
            String::new()
        };
        let text = format!(
            "these changes were not written back to the host: {}{kept}",
            problems.join(", ")
        );
        (!problems.is_empty()).then(|| Note::new(NoteKind::NOT_WRITTEN_BACK, text))
    }

    /// Removes the names at and beneath `top` that the guest got from the host, and has not listed.
    fn remove_tree(&mut self, top: &Path) {
        let beneath = self
            .state
            .on_host
            .range(top.to_owned()..)
            .map(|(path, _)| path)
            .take_while(|path| path.starts_with(top));
        let unlisted =
            beneath.filter(|path| self.listed.get(*path).is_none_or(|now| *now == Stamp::Removed));
        for path in Vec::from_iter(unlisted.cloned()).into_iter().rev() {
            if let Err(cause) = self.open(&path).and_then(HostFile::remove) {
                self.refused.push((path.clone(), cause));
            }
            // Either way the guest no longer has it.
            self.state.on_host.remove(&path);
        }
    }

    fn open(&self, path: &Path) -> io::Result<HostFile> {
        let top = self.rules.covering(path).map(|(top, _)| top);
        let share = self
            .grants
            .iter()
            .find(|share| Some(&*share.path) == top)
            .ok_or(io::ErrorKind::PermissionDenied)?;
        let owner = self.state.borrower.map(|user| share.lender(user).unwrap_or(user));
        HostFile::open(path, self.state.on_host.get(path).copied(), owner, share.path == path)
    }
}

fn is_writable(rules: &Rules<'_>, path: &Path) -> bool {
    rules.covering(path).is_some_and(|(_, access)| access == Access::Writable)
}

fn new_aside(beside: &Path) -> PathBuf {
    beside.with_file_name(format!("plimsoll-conflicts-{}", random_id().unwrap_or_default()))
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}
