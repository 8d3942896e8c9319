//! Some tools, such as older umoci, end a layer right after its last file's content. Docker takes that.

use std::cell::Cell;
use std::io::{self, Read};

const BLOCK_SIZE: u64 = 512;

/// A tar stream whose last block is filled up with zeros.
pub(crate) struct Padded<'a, R> {
    inner: R,
    position: u64,
    was_padded: &'a Cell<bool>,
}

impl<'a, R> Padded<'a, R> {
    /// `was_padded` is set once a zero has been read that the stream did not have.
    pub(crate) fn new(inner: R, was_padded: &'a Cell<bool>) -> Padded<'a, R> {
        Padded { inner, position: 0, was_padded }
    }
}

impl<R: Read> Read for Padded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.inner.read(buffer)?;
        let missing = self.position.next_multiple_of(BLOCK_SIZE) - self.position;
        if count == 0 && missing > 0 && !buffer.is_empty() {
            count = buffer.len().min(missing as usize);
            buffer[..count].fill(0);
            self.was_padded.set(true);
        }
        self.position += count as u64;
        Ok(count)
    }
}
