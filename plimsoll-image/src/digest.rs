use std::fmt;
use std::io::{self, Read, Write};

use sha2::{Digest as _, Sha256};

use crate::error::invalid_data;

/// A SHA-256 digest. Its hex digits are safe to use as a file's name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Digest(String);

/// Hashes what is read or written through it.
pub(crate) struct Hashing<R> {
    inner: R,
    hasher: Sha256,
}

impl Digest {
    pub(crate) fn parse(text: &str) -> io::Result<Digest> {
        let is_hex = |hex: &&str| {
            hex.len() == 64 && hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
        };
        let hex = text.strip_prefix("sha256:").filter(is_hex);
        hex.map(|hex| Digest(hex.into()))
            .ok_or_else(|| invalid_data(format!("{text:?} is not a SHA-256 digest")))
    }

    pub(crate) fn of(bytes: &[u8]) -> Digest {
        Digest::from_hasher(Sha256::new_with_prefix(bytes))
    }

    pub(crate) fn from_hasher(hasher: Sha256) -> Digest {
        Digest(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
    }

    pub(crate) fn hex(&self) -> &str {
        &self.0
    }

    pub(crate) fn verify(&self, found: &Digest) -> io::Result<()> {
        match self == found {
            true => Ok(()),
            false => {
                Err(invalid_data(format!("{self} is corrupt: its content has the digest {found}")))
            }
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

impl<R> Hashing<R> {
    pub(crate) fn new(inner: R) -> Hashing<R> {
        Hashing { inner, hasher: Sha256::new() }
    }

    /// The digest of what has passed so far.
    pub(crate) fn into_parts(self) -> (Digest, R) {
        (Digest::from_hasher(self.hasher), self.inner)
    }
}

impl<R: Read> Hashing<R> {
    /// Reads the rest, and gives the digest of all.
    pub(crate) fn finish(mut self) -> io::Result<Digest> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(Digest::from_hasher(self.hasher))
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
