//! The index of a repository that earlier code has written. The host reads it to give hidden files their stand-ins.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::canary::Canary;
use reader::Tracked;

#[path = "../../plimsoll-supervisor/src/host/mounts/git_index.rs"]
mod reader;

const HIDDEN: &str = "a";
const SHA1_BYTES: usize = 20;

pub(crate) fn feed(bytes: &[u8]) -> bool {
    // No name in an index is opened.
    let canary = Canary::new("git-index", b"").unwrap();
    let read = |index: &[u8]| {
        canary.write("index", index);
        reader::read(&canary.inner)
    };
    let Ok(tracked) = read(bytes) else { return false };
    let is_inside = |name: &[u8]| {
        let mut parts = name.split(|byte| *byte == b'/');
        parts.next() == Some(HIDDEN.as_bytes()) && parts.all(|part| part != b"..")
    };
    let inside = tracked.iter().filter(|(name, _)| is_inside(name));
    let inside = inside.map(|(name, mode)| (Path::new(OsStr::from_bytes(name)).to_owned(), *mode));
    assert_eq!(reader::beneath(&tracked, HIDDEN.as_ref()), Vec::from_iter(inside));
    for version in [2, 4] {
        assert_eq!(read(&index(&tracked, version, SHA1_BYTES)).unwrap(), tracked);
    }
    true
}

/// See `gitformat-index(5)`.
fn index(tracked: &Tracked, version: u32, hash_bytes: usize) -> Vec<u8> {
    let mut bytes =
        [*b"DIRC", version.to_be_bytes(), (tracked.len() as u32).to_be_bytes()].concat();
    let mut last: &[u8] = b"";
    for (name, mode) in tracked {
        let start = bytes.len();
        bytes.extend([&[0; 24][..], &mode.to_be_bytes(), &vec![0; 12 + hash_bytes]].concat());
        bytes.extend((name.len().min(0xfff) as u16).to_be_bytes());
        if version == 4 {
            let shared = last.iter().zip(name).take_while(|(old, new)| old == new).count();
            bytes.extend([&varint(last.len() - shared), &name[shared..], &[0]].concat());
        } else {
            bytes.extend(name);
            bytes.resize(start + (bytes.len() - start + 1).next_multiple_of(8), 0);
        }
        last = name;
    }
    [&bytes, &b"TREE\0\0\0\x01x"[..], &vec![0; hash_bytes]].concat()
}

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = vec![value as u8 & 0x7f];
    while value >= 0x80 {
        value = (value >> 7) - 1;
        bytes.insert(0, value as u8 | 0x80);
    }
    bytes
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let long = format!("a/{}", "b".repeat(130));
    let names = ["a", "a-b", "a/../c", &long, "a/c", "a0"];
    let tracked = Tracked::from(names.map(|name| (name.into(), 0o100_644)));
    [(2, SHA1_BYTES), (3, 32), (4, SHA1_BYTES)]
        .map(|(version, hash)| index(&tracked, version, hash))
        .into()
}
