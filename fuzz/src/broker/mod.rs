//! The paths and socket addresses that the code passes to the broker, and the DNS queries that a tracer reads.
//!
//! An input that starts with a NUL is the code's memory. Any other is a path.

mod addresses;
mod paths;

pub(crate) fn feed(bytes: &[u8]) -> bool {
    match bytes {
        [0, memory @ ..] => addresses::feed(memory),
        path => paths::feed(path),
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let memories = addresses::seeds().into_iter().map(|memory| [vec![0], memory].concat());
    memories.chain(paths::SEEDS.map(Into::into)).collect()
}

/// A DNS query whose name is too long.
pub(crate) fn traps() -> Vec<Vec<u8>> {
    vec![[&[0; 14][..], &b"\x03abc".repeat(70), &[0]].concat()]
}
