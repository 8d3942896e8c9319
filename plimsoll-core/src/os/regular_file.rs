use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::folder::Folder;

const MAX_SETTINGS_BYTES: u64 = 1 << 20;

/// Opens a regular file by its real path, through no link, and without blocking on a FIFO.
pub fn open_regular(real: &Path) -> io::Result<File> {
    Folder::open_real(real.parent().unwrap_or(real), false)?
        .open_file(real.file_name().unwrap_or_default())
}

/// The bytes of a file of settings that the caller named. It must be a regular file of at most 1 MiB.
pub fn read_settings(named: &Path) -> io::Result<Vec<u8>> {
    let (file, mut bytes) = (Folder::open_named_file(named)?, Vec::new());
    if file.take(MAX_SETTINGS_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_SETTINGS_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}
