//! A whiteout hides only what lower layers put there, and not what its own layer did.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use sha2::{Digest as _, Sha256};

use crate::error::if_present;

/// What one layer has put in the root.
#[derive(Default)]
pub(crate) struct LayerPaths {
    paths: PathSet,
    /// Folders with nothing lower left in them. That lasts, so none is walked twice.
    cleared: PathSet,
}

/// It holds hashes, since an image can have millions of paths of 4 KiB each.
#[derive(Default)]
pub(crate) struct PathSet(HashSet<[u8; 16]>);

impl LayerPaths {
    /// Claims the folders above `path` too.
    pub(crate) fn claim(&mut self, path: &Path) {
        for up in path.ancestors() {
            if !self.paths.insert(up) {
                break;
            }
        }
    }

    pub(crate) fn hide(&mut self, path: &Path) -> io::Result<()> {
        match self.paths.contains(path) {
            true => self.hide_children(path),
            false => remove(path),
        }
    }

    pub(crate) fn hide_children(&mut self, folder: &Path) -> io::Result<()> {
        let is_folder = if_present(folder.symlink_metadata())?.is_some_and(|found| found.is_dir());
        if !is_folder || !self.cleared.insert(folder) {
            return Ok(());
        }
        let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
        let names = names.collect::<io::Result<Vec<_>>>()?;
        names.iter().try_for_each(|name| self.hide(&folder.join(name)))
    }
}

impl PathSet {
    /// Whether it is new.
    pub(crate) fn insert(&mut self, path: &Path) -> bool {
        self.0.insert(hash(path))
    }

    pub(crate) fn contains(&self, path: &Path) -> bool {
        self.0.contains(&hash(path))
    }
}

/// Removes whatever is there, and follows no link.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match if_present(path.symlink_metadata())? {
        Some(found) if found.is_dir() => fs::remove_dir_all(path),
        Some(_) => fs::remove_file(path),
        None => Ok(()),
    }
}

fn hash(path: &Path) -> [u8; 16] {
    let whole = Sha256::digest(path.as_os_str().as_encoded_bytes());
    std::array::from_fn(|index| whole[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_walked_once() {
        let (folder, mut own) = (tempfile::tempdir().unwrap(), LayerPaths::default());
        let lower = folder.path().join("lower");
        for is_walked in [true, false] {
            fs::write(&lower, "").unwrap();
            own.hide_children(folder.path()).unwrap();
            assert_eq!(lower.exists(), !is_walked);
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_failed_lookup_is_not_taken_for_a_missing_name() {
        let folder = tempfile::tempdir().unwrap();
        crate::os::symlink("loop", folder.path().join("loop")).unwrap();
        let unreachable = folder.path().join("loop/lower");
        assert!(remove(&unreachable).is_err());
        assert!(LayerPaths::default().hide_children(&unreachable).is_err());
        remove(&folder.path().join("missing/lower")).unwrap();
    }

    #[test]
    fn a_long_path_is_held_in_sixteen_bytes() {
        let (mut set, long) = (PathSet::default(), "a".repeat(4000));
        set.insert(long.as_ref());
        assert!(set.contains(long.as_ref()) && !set.contains(long[1..].as_ref()));
        assert_eq!(set.0.iter().map(size_of_val).sum::<usize>(), 16);
    }
}
