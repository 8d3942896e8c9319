//! Turns nested rules into Landlock rules, and into the broker's list of places.
//!
//! A Landlock rule holds for all that is beneath its folder, and no deeper rule can take from it. So each folder above a
//! hidden or read-only path is split: it gets only what that path may have, and its other folders get rules of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use plimsoll_core::backend::Access;
use plimsoll_supervisor::landlock::{Ruleset, Use};
use plimsoll_supervisor::mounts::Rules;
use plimsoll_supervisor::wire::{Allowed, Inode, Place};

/// Further folders are served by the broker, which is only slower.
const MAX_FURTHER_RULES: usize = 4096;
/// Of each split folder.
const MAX_NAMES_READ: usize = 16384;

/// What the code may do at each real path. The deepest rule wins.
pub(crate) type Grants = BTreeMap<PathBuf, Access>;

pub(crate) struct Confinement {
    pub(crate) ruleset: Ruleset,
    pub(crate) places: Vec<Place>,
}

pub(crate) fn rules_of(grants: &Grants) -> Rules<'_> {
    grants.iter().map(|(path, access)| (path.as_path(), *access)).collect()
}

pub(crate) fn confine(
    ruleset: Ruleset,
    grants: &Grants,
    devices: &[PathBuf],
) -> io::Result<Confinement> {
    let rules = rules_of(grants);
    // Each split folder, with the least access beneath it.
    let mut split: BTreeMap<&Path, Access> = BTreeMap::new();
    for (path, access) in grants.iter().filter(|(_, access)| **access < Access::Writable) {
        for above in path.ancestors().skip(1).filter(|above| rules.access_at(above) > *access) {
            split.entry(above).and_modify(|least| *least = *access.min(least)).or_insert(*access);
        }
    }

    let mut places = Vec::new();
    let between = split.keys().copied().filter(|path| !grants.contains_key(*path));
    for path in grants.keys().map(PathBuf::as_path).chain(between) {
        let access = rules.access_at(path);
        let direct = split.get(path).copied().unwrap_or(access);
        let named = |cause: io::Error| io::Error::new(cause.kind(), format!("{path:?}: {cause}"));
        let file = allow(&ruleset, path, direct).map_err(named)?;
        let is_near_split = split.contains_key(path)
            || path.parent().is_some_and(|above| split.contains_key(above));
        let found = is_near_split.then(|| file.metadata()).transpose()?;
        places.push(Place {
            direct: allowed(direct),
            inode: found.as_ref().map(Inode::of),
            is_folder: found.is_some_and(|found| found.is_dir()),
            ..Place::new(path.into(), allowed(access))
        });
    }

    let entries = split
        .keys()
        .flat_map(|folder| folder.read_dir().into_iter().flatten().flatten().take(MAX_NAMES_READ));
    let folders = entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path());
    let others =
        folders.filter(|path| !grants.contains_key(path) && !split.contains_key(path.as_path()));
    let pinned = BTreeSet::from_iter(places.iter().filter_map(|place| place.inode));
    for path in others.take(MAX_FURTHER_RULES) {
        let access = rules.access_at(&path);
        // It may have been removed since. Under another spelling, it may be a pinned one.
        if let Ok(file) = Ruleset::open(&path)
            && let inode = Inode::of(&file.metadata()?)
            && !pinned.contains(&inode)
        {
            usage(access).map_or(Ok(()), |usage| ruleset.allow(&file, usage))?;
            places.push(Place {
                inode: Some(inode),
                is_pinned: false,
                ..Place::new(path, allowed(access))
            });
        }
    }

    for path in devices {
        ruleset.allow(&Ruleset::open(path)?, Use::Device)?;
    }
    Ok(Confinement { ruleset, places })
}

fn allow(ruleset: &Ruleset, path: &Path, access: Access) -> io::Result<File> {
    let file = Ruleset::open(path)?;
    usage(access).map_or(Ok(()), |usage| ruleset.allow(&file, usage)).map(|()| file)
}

fn usage(access: Access) -> Option<Use> {
    match access {
        Access::Hidden => None,
        Access::ReadOnly => Some(Use::Read),
        Access::Writable => Some(Use::Write),
    }
}

fn allowed(access: Access) -> Allowed {
    match access {
        Access::Hidden => Allowed::Nothing,
        Access::ReadOnly => Allowed::Read,
        Access::Writable => Allowed::Write,
    }
}
