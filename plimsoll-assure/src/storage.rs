//! Small files, read and written whole.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use encoding_rs::UTF_8;
use plimsoll_core::internal::read_settings;

use crate::os;

/// The text of a regular file, without its BOM and with LF for CRLF. It is UTF-8, or UTF-16 with a BOM.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let bytes = read_settings(path)?;
    let (text, _, is_malformed) = UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(io::Error::other("it is not UTF-8 text: save it as UTF-8"));
    }
    // An editor can add a second BOM, which is no part of a policy's digest either.
    let (text, _) = UTF_8.decode_with_bom_removal(text.as_bytes());
    Ok(text.replace("\r\n", "\n"))
}

/// A reader sees the old file or the new one, also after a crash.
pub(crate) fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    os::make_folder(folder)?;
    let make = |path: &Path| os::with_mode(0o640)?.write(true).create_new(true).open(path);
    let mut file = tempfile::Builder::new().make_in(folder, make)?;
    file.write_all(content)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

/// A time as files hold it: RFC 3339, in UTC.
pub(crate) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}
