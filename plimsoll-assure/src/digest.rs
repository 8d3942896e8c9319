//! SHA-256, written as `sha256:` and 64 hex digits.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use sha2::{Digest, Sha256};

#[derive(Clone, Default)]
pub(crate) struct Hasher(Sha256);

impl Hasher {
    pub(crate) fn add(&mut self, bytes: impl AsRef<[u8]>) -> &mut Hasher {
        self.0.update(bytes);
        self
    }

    /// Adds a file's line of a listing, as `sha256sum --zero` prints it.
    pub(crate) fn list(&mut self, content: &Hasher, name: &Path) {
        self.add(content.hex()).add("  ").add(name.as_os_str().as_encoded_bytes()).add([0]);
    }

    pub(crate) fn of_file(path: &Path) -> io::Result<Hasher> {
        let mut file = File::open(path)?;
        let mut hasher = Hasher::default();
        let mut piece = vec![0; 1 << 18];
        loop {
            match file.read(&mut piece)? {
                0 => return Ok(hasher),
                count => hasher.add(&piece[..count]),
            };
        }
    }

    pub(crate) fn hex(&self) -> String {
        let digits = self.0.clone().finalize().into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
        digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
    }

    pub(crate) fn digest(&self) -> String {
        format!("sha256:{}", self.hex())
    }
}

/// Each word is followed by a NUL.
pub(crate) fn of_words(words: &[impl AsRef<std::ffi::OsStr>]) -> String {
    let mut hasher = Hasher::default();
    for word in words {
        hasher.add(word.as_ref().as_encoded_bytes()).add([0]);
    }
    hasher.digest()
}

pub(crate) fn of(bytes: impl AsRef<[u8]>) -> String {
    Hasher::default().add(bytes).digest()
}
