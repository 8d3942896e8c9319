//! A reader that fails at its limit. `Read::take` would report the end of the stream instead.

use std::cell::Cell;
use std::io::{self, Read};

pub(crate) struct LimitedReader<'a, R> {
    pub(crate) inner: R,
    pub(crate) remaining: &'a Cell<u64>,
    pub(crate) limit_error: &'a dyn Fn() -> io::Error,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.remaining.get().checked_sub(count as u64);
        self.remaining.set(left.ok_or_else(self.limit_error)?);
        Ok(count)
    }
}
