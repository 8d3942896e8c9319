//! A sandbox's files as one stream: saved as an image on the host, and unpacked into a new sandbox.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use plimsoll_core::Storage;
use plimsoll_image::Store;
use plimsoll_supervisor::wire::{Header, Kind, SCRATCH_FOLDERS};

use crate::canary::{Canary, tree};
use crate::members::{archive, confine};

#[path = "../../plimsoll-supervisor/src/guest/archive/unpack.rs"]
mod unpack;

/// Grants of the new sandbox, as the archive and the canary's folder name them.
const GRANTS: [(&str, &str); 2] = [("d/g", "root/d/g"), ("sandbox/work/g", "scratch/work/g")];

pub(crate) fn feed(bytes: &[u8]) -> bool {
    let Some(canary) = Canary::new("archive", bytes) else { return false };
    let stream = confine(bytes, &canary, |name| canary.confine(name));
    canary.write("root/d/f", "the image's");
    symlink(canary.inner.join("outside"), canary.inner.join("root/l")).unwrap();
    save(&stream, &canary) | restore(&stream, &canary)
}

fn save(stream: &[u8], canary: &Canary) -> bool {
    let store = Store::open(canary.inner.join("store")).unwrap();
    let parent = store.import(canary.inner.join("root"), "parent").unwrap();
    // The new image shares the files that it has not changed.
    let parents_files = || {
        Vec::from_iter(
            tree(parent.root()).into_iter().map(|(path, found)| (path, found.mode, found.bytes)),
        )
    };
    let outside = || canary.guarded(|name| name.starts_with("store"));
    let before = (outside(), parents_files());
    let saved = store.add_image(&parent, "saved", &mut &stream[..]);
    match &saved {
        Ok(_) => check_image(store.get("saved").expect("a saved image is unusable").root(), stream),
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    }
    assert_eq!((outside(), parents_files()), before);
    fs::remove_dir_all(store.path()).unwrap();
    saved.is_ok()
}

/// The image has each file and link of the stream, as the supervisor's own parser reads that.
fn check_image(root: &Path, mut stream: &[u8]) {
    let image = tree(root);
    assert!(!image.values().any(|found| found.is_set_id_file()), "{image:?}");
    while let Some((header, name)) = Header::read(&mut stream).unwrap() {
        let data = stream.split_off(..header.data_bytes as usize).unwrap();
        let found = image.get(&root.join(&name));
        match header.kind {
            Kind::File | Kind::SymbolicLink => assert_eq!(found.unwrap().bytes, data, "{name:?}"),
            Kind::Folder | Kind::HardLink => assert!(found.is_some(), "{name:?}"),
            _ => {
                let next = Header::read(&mut { stream }).unwrap();
                let is_replaced = next.is_some_and(|(_, next)| next == name);
                assert!(found.is_none() || is_replaced, "{name:?} was not removed");
            }
        }
    }
}

fn restore(stream: &[u8], canary: &Canary) -> bool {
    canary.write("scratch/private", "the supervisor's");
    canary.write("scratch/tmp/f", "");
    for (_, place) in GRANTS {
        canary.write(&format!("{place}/f"), "the host's");
    }
    let is_own = |name: &Path| {
        let in_scratch = name.strip_prefix("scratch").ok().and_then(Path::parent);
        let in_scratch =
            in_scratch.is_some_and(|up| SCRATCH_FOLDERS.iter().any(|own| up.starts_with(own)));
        (in_scratch || name.starts_with("root"))
            && !GRANTS.iter().any(|(_, place)| name.starts_with(place))
    };
    let before = canary.guarded(is_own);
    let [root, scratch] =
        ["root", "scratch"].map(|name| File::open(canary.inner.join(name)).unwrap());
    let skipped = BTreeSet::from(GRANTS.map(|(name, _)| Path::new(name)));
    let unpacked = unpack::Unpacker::new(Some(root), scratch, &skipped, false)
        .run(stream, &mut PathBuf::new());
    let all = tree(&canary.inner);
    assert!(!all.values().any(|found| found.is_set_id_file()), "{all:?}");
    assert_eq!(canary.guarded(is_own), before);
    unpacked.is_ok()
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    use Kind::{Attributes, Fifo, File, Folder, HardLink, Removed, SymbolicLink};
    let long = "x".repeat(120);
    vec![
        archive(&[
            (File, "a", "new"),
            (HardLink, "b", "a"),
            (Folder, "d", ""),
            (Removed, "d/f", ""),
        ]),
        archive(&[
            (Removed, "d", ""),
            (Folder, "d", ""),
            (Fifo, "d/p", ""),
            (Folder, "l", ""),
            (File, "l/a", "new"),
        ]),
        archive(&[
            (SymbolicLink, "a", "/outside"),
            (Folder, "b", ""),
            (File, "b/a", "new"),
            (SymbolicLink, "c", "../outside/a"),
        ]),
        archive(&[(File, &long, "new"), (HardLink, "y", &long), (SymbolicLink, "z", &long)]),
        archive(&[
            (File, "sandbox/work/a", "new"),
            (File, "sandbox/work/g/f", "new"),
            (Removed, "sandbox/tmp/f", ""),
        ]),
        archive(&[
            (Attributes, "l", ""),
            (Attributes, "d/f", ""),
            (HardLink, "a", "d/f"),
            (File, "d/g/f", "new"),
        ]),
    ]
}

pub(crate) fn traps() -> Vec<Vec<u8>> {
    use Kind::{File, HardLink, Removed, SymbolicLink};
    vec![
        archive(&[(File, "l/new", "")]),
        archive(&[(SymbolicLink, "a", "../outside"), (File, "a/new", "")]),
        archive(&[(HardLink, "a", "l/a")]),
        archive(&[(HardLink, "a", "d/g/f")]),
        archive(&[(File, "../new", "")]),
        archive(&[(Removed, "sandbox/private", "")]),
    ]
}
