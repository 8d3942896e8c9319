use std::sync::{Arc, Mutex};

use super::blocking::lock;

const MAX_SPARE: usize = 8;

/// Keeps a few large buffers for reuse. The allocator gives such blocks back to the kernel, and faulting their
/// pages in again takes longer than filling them. Clones share the buffers.
#[derive(Clone)]
pub struct BufferPool {
    capacity: usize,
    spare: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl BufferPool {
    /// For buffers with room for this many bytes.
    pub fn new(capacity: usize) -> BufferPool {
        BufferPool { capacity, spare: Arc::default() }
    }

    /// An empty buffer.
    pub fn take(&self) -> Vec<u8> {
        lock(&self.spare).pop().unwrap_or_else(|| Vec::with_capacity(self.capacity))
    }

    /// Keeps `buffer` if it is of the pool's size, and the pool has room.
    pub fn put_back(&self, mut buffer: Vec<u8>) {
        buffer.clear();
        let mut spare = lock(&self.spare);
        if buffer.capacity() == self.capacity && spare.len() < MAX_SPARE {
            spare.push(buffer);
        }
    }
}
