use std::fs::File;
use std::io;
use std::path::Path;

use super::folder::Folder;

/// Opens a regular file by its real path, through no link, and without blocking on a FIFO.
pub fn open_regular(real: &Path) -> io::Result<File> {
    Folder::open_real(real.parent().unwrap_or(real), false)?
        .open_file(real.file_name().unwrap_or_default())
}
