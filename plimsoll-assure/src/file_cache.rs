//! What was made of a file, for as long as that stays the same.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use plimsoll_core::internal::lock;

use crate::os;

/// A file's times are coarse, so a second change this soon after the first could leave them as they are.
const MIN_AGE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(crate) struct FileCache<T>(Mutex<Option<(String, T)>>);

impl<T: Clone> FileCache<T> {
    /// Calls `read`, unless the file has not changed since that last succeeded. It blocks.
    pub(crate) fn get<E>(&self, path: &Path, read: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        // On a network file system, only opening a file is sure to bring its times up to date.
        let found = open(path).and_then(|file| file.metadata()).ok();
        let stamp = found.as_ref().and_then(|found| os::stamp(found, SystemTime::now() - MIN_AGE));
        if let Some((_, value)) =
            lock(&self.0).as_ref().filter(|(known, _)| Some(known) == stamp.as_ref())
        {
            return Ok(value.clone());
        }
        let value = read()?;
        *lock(&self.0) = stamp.map(|stamp| (stamp, value.clone()));
        Ok(value)
    }
}

impl<T> Default for FileCache<T> {
    fn default() -> FileCache<T> {
        FileCache(Mutex::default())
    }
}

fn open(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    // Otherwise a FIFO would block the call until something wrote to it.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, nix::libc::O_NONBLOCK);
    options.read(true).open(path)
}

#[cfg(all(test, unix))]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::storage;

    #[test]
    fn a_file_is_read_again_until_it_has_aged_and_whenever_it_changes() {
        let (file, cache, reads) =
            (tempfile::NamedTempFile::new().unwrap(), FileCache::default(), Cell::new(0));
        let get = || {
            let text = cache.get(file.path(), || {
                storage::read_text(file.path()).inspect(|_| reads.set(reads.get() + 1))
            });
            (text.unwrap(), reads.take())
        };
        std::fs::write(&file, "old").unwrap();
        assert_eq!([get(), get()], [("old".into(), 1), ("old".into(), 1)]);
        std::thread::sleep(MIN_AGE);
        assert_eq!([get(), get()], [("old".into(), 1), ("old".into(), 0)]);
        std::fs::write(&file, "new").unwrap();
        assert_eq!(get(), ("new".into(), 1));
    }
}
