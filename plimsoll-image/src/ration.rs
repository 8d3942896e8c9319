//! A stream that fails at its limit, where `Read::take` would pass for its end.

use std::cell::Cell;
use std::io::{self, Read};

pub(crate) struct Rationed<'a, R> {
    pub(crate) inner: R,
    pub(crate) allowance: &'a Cell<u64>,
    pub(crate) refusal: &'a dyn Fn() -> io::Error,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(self.refusal)?);
        Ok(count)
    }
}
