//! Reads which files a git repository tracks, from its index (`gitformat-index(5)`).
//!
//! Earlier code may have written the repository, so git itself is never run on the host: its settings can
//! name programs.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use plimsoll_core::internal::open_regular;

const MAX_BYTES: usize = 512 << 20;
const SHA1_BYTES: usize = 20;
const SHA256_BYTES: usize = 32;
/// An entry starts with ten 32-bit figures, of which the seventh is its mode.
const STAT_BYTES: usize = 40;
const MODE_OFFSET: usize = 24;
const HAS_MORE_FLAGS: u16 = 0x4000;
const NAME_LENGTH: u16 = 0xfff;
const SKIP_WORKTREE: u16 = 0x4000;

/// Git's mode for each tracked path from the top of the work tree.
pub(super) type Tracked = BTreeMap<Vec<u8>, u32>;

pub(super) fn read(git_dir: &Path) -> io::Result<Tracked> {
    let mut tracked = Tracked::new();
    let mut room = MAX_BYTES;
    // A split index keeps most of its entries in another file.
    for entry in git_dir.read_dir()? {
        let name = entry?.file_name();
        if name == "index" || name.as_bytes().starts_with(b"sharedindex.") {
            let bytes = read_file(&git_dir.join(name), room)?;
            let parsed =
                parse(&bytes, SHA1_BYTES, room).or_else(|| parse(&bytes, SHA256_BYTES, room));
            let parsed =
                parsed.ok_or_else(|| io::Error::other("its index is damaged or too large"))?;
            room = room.saturating_sub(bytes.len().max(parsed.keys().map(Vec::len).sum()));
            tracked.extend(parsed);
        }
    }
    Ok(tracked)
}

/// At most `limit` bytes of a file in a grant.
pub(super) fn read_file(real: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_regular(real)?.take(limit as u64).read_to_end(&mut bytes).map(|_| bytes)
}

/// The entries at or beneath `relative`, with their modes.
pub(super) fn beneath(tracked: &Tracked, relative: &Path) -> Vec<(PathBuf, u32)> {
    let name = relative.as_os_str().as_bytes();
    // `0` is the character after `/`.
    let inside = tracked.range([name, b"/"].concat()..[name, b"0"].concat());
    let all = tracked.get_key_value(name).into_iter().chain(inside);
    all.map(|(name, mode)| (PathBuf::from(OsStr::from_bytes(name)), *mode))
        .filter(|(path, _)| path.components().all(|part| matches!(part, Component::Normal(_))))
        .collect()
}

fn parse(mut rest: &[u8], hash_bytes: usize, mut room: usize) -> Option<Tracked> {
    let word = |bytes: &[u8]| Some(u32::from_be_bytes(*bytes.first_chunk()?));
    let half = |bytes: &[u8]| Some(u16::from_be_bytes(*bytes.first_chunk()?));
    let header = rest.split_off(..12)?.strip_prefix(b"DIRC")?;
    let version = word(header).filter(|v| (2..=4).contains(v))?;
    let count = word(&header[4..])?;
    let mut tracked = Tracked::new();
    let mut name = Vec::new();
    for _ in 0..count {
        let before = rest.len();
        let mode = word(&rest.split_off(..STAT_BYTES + hash_bytes)?[MODE_OFFSET..])?;
        let flags = half(rest.split_off(..2)?)?;
        let more_flags = if flags & HAS_MORE_FLAGS != 0 { half(rest.split_off(..2)?)? } else { 0 };
        // Version 4 says how much of the previous name to drop, and gives only the rest.
        let kept = if version == 4 { name.len().checked_sub(varint(&mut rest)?)? } else { 0 };
        name.truncate(kept);
        name.extend_from_slice(rest.split_off(..rest.iter().position(|byte| *byte == 0)?)?);
        rest.split_off(..if version == 4 { 1 } else { 8 - (before - rest.len()) % 8 })?;
        room = room.checked_sub(name.len())?;
        if usize::from(flags & NAME_LENGTH) != name.len().min(NAME_LENGTH.into()) {
            return None;
        }
        if !name.is_empty() && more_flags & SKIP_WORKTREE == 0 {
            tracked.insert(name.clone(), mode);
        }
    }
    // Only with the right length of hash do the extensions end just where the last hash begins.
    while rest.len() > hash_bytes {
        let size = word(&rest.split_off(..8)?[4..])?;
        rest.split_off(..size as usize)?;
    }
    (rest.len() == hash_bytes).then_some(tracked)
}

fn varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *rest.split_off_first()?;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
