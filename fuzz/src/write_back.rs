//! The changes to writable grants that a guest lists, written back to the host.
//!
//! Its names start in the canary's folder. Each [`NEXT_LIST`] ends a list, as the end of a command does.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use plimsoll_core::backend::Access;
use plimsoll_supervisor::GrantWriter;
use plimsoll_supervisor::mounts::Share;
use plimsoll_supervisor::wire::Kind;

use crate::canary::{Canary, tree};
use crate::members::{archive, confine};

#[path = "../../plimsoll-firecracker/src/write_back/mod.rs"]
#[allow(dead_code, reason = "only a fork needs the rest")]
mod writer;

const NEXT_LIST: u8 = b'|';
const GRANTS: [(&str, Access); 4] = [
    ("w", Access::Writable),
    ("w/d/r", Access::ReadOnly),
    ("w/h", Access::Hidden),
    ("file", Access::Writable),
];
/// The host makes the one and changes the other after the launch, so its versions must stay.
const HOSTS_OWN: [&str; 2] = ["w/d/new", "w/both"];

pub(crate) fn feed(bytes: &[u8]) -> bool {
    let Some(canary) = Canary::new("write-back", bytes) else { return false };
    let inner = &canary.inner;
    for name in ["w/f", "w/both", "w/e/f", "w/d/r/f", "w/h", "file"] {
        canary.write(name, "at the launch");
    }
    symlink(inner.join("outside"), inner.join("w/l")).unwrap();
    let shares = GRANTS.map(|(name, access)| Share::follow(&inner.join(name), access).unwrap());
    let on_drive = tree(&inner.join("w")).into_keys().chain([inner.join("file")]);
    let found = on_drive.map(|path| (path.clone(), path.symlink_metadata().unwrap())).collect();
    let mut writer = writer::WriteBack::new(shares.into(), found, None, &inner.join("state"));
    HOSTS_OWN.iter().for_each(|name| canary.write(name, "later"));

    let before = canary.guarded(may_change);
    let place = |name: &[u8]| {
        let start = inner.as_os_str().as_bytes();
        let start = if name.starts_with(b"/") { start } else { &start[1..] };
        PathBuf::from(OsStr::from_bytes(&[start, b"/", name].concat()))
    };
    let mut is_whole = true;
    for list in bytes.split(|byte| *byte == NEXT_LIST) {
        if let Some(note) = writer.apply(&mut &confine(list, &canary, place)[..]) {
            assert!(!note.text.contains(char::is_control), "{note:?}");
            is_whole = false;
        }
    }
    let all = tree(inner);
    assert!(!all.values().any(|found| found.is_set_id_file()), "{all:?}");
    assert_eq!(canary.guarded(may_change), before);
    assert!(inner.join("w").symlink_metadata().unwrap().is_dir());
    assert!(inner.join("file").symlink_metadata().unwrap().is_file());
    is_whole
}

fn may_change(name: &Path) -> bool {
    let deepest = GRANTS.iter().rfind(|(top, _)| name.starts_with(top));
    deepest.is_some_and(|(_, access)| *access == Access::Writable)
        && !HOSTS_OWN.iter().any(|own| name == *own)
        || name.as_os_str().as_bytes().starts_with(b"plimsoll-conflicts-")
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    use Kind::{Fifo, File, Folder, Removed, Stamp, SymbolicLink};
    let lists = [
        archive(&[
            (Stamp, "w/a", ""),
            (File, "w/a", "new"),
            (Folder, "w/b", ""),
            (File, "w/b/a", "new"),
        ]),
        archive(&[(Stamp, "w/a", ""), (SymbolicLink, "w/c", "/outside"), (Removed, "w/e", "")]),
        archive(&[
            (File, "file", "new"),
            (Fifo, "w/f", ""),
            (Folder, "w/l", ""),
            (File, "w/l/a", "new"),
        ]),
        archive(&[
            (File, "outside/a", "new"),
            (File, "w/d/r/f", "new"),
            (Removed, "w/h", ""),
            (File, "w/e", "new"),
        ]),
    ];
    let in_turn = lists[..2].join(&NEXT_LIST);
    lists.into_iter().chain([in_turn]).collect()
}

pub(crate) fn traps() -> Vec<Vec<u8>> {
    use Kind::{File, Removed, SymbolicLink};
    vec![
        archive(&[(File, "w/l/new", "")]),
        archive(&[(SymbolicLink, "w/a", "d/r"), (File, "w/a/new", "")]),
        archive(&[(File, "w/d/r/new", ""), (File, "w/../new", "")]),
        archive(&[(File, "w/both", ""), (Removed, "w/d", "")]),
        archive(&[(SymbolicLink, "file", "/outside/a"), (SymbolicLink, "w", "/outside")]),
    ]
}
