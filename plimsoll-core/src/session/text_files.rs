//! A session's methods for parts of a text file.

use std::path::Path;

use super::handle::Session;
use crate::error::{Error, ErrorKind, Result};

const PIECE_BYTES: u64 = 1 << 20;

/// What [`Session::read_lines`] has read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lines {
    /// Whole lines with their ends, unless the first is already too long.
    pub bytes: Vec<u8>,
    /// How many whole lines that is.
    pub count: u64,
    /// Whether the file goes on after them.
    pub has_more: bool,
}

impl Session {
    /// Reads up to `limit` lines of a file from line `offset` on, as far as they fit into `max_bytes`. The first line is 1.
    pub async fn read_lines(
        &self,
        path: impl AsRef<Path>,
        offset: u64,
        limit: u64,
        max_bytes: u64,
    ) -> Result<Lines> {
        let mut lines = Lines { bytes: Vec::new(), count: 0, has_more: true };
        // The second is where the last whole line ends.
        let (mut to_skip, mut whole, mut position) = (offset.saturating_sub(1), 0, 0);
        let max_bytes = usize::try_from(max_bytes).unwrap_or(usize::MAX);
        loop {
            let piece = self.read_range(&path, position, PIECE_BYTES).await?;
            for part in piece.split_inclusive(|byte| *byte == b'\n') {
                let is_end = part.ends_with(b"\n");
                if to_skip > 0 {
                    to_skip -= u64::from(is_end);
                    continue;
                } else if lines.count == limit {
                    return Ok(lines);
                }
                lines.bytes.extend_from_slice(part);
                if lines.bytes.len() > max_bytes {
                    lines.bytes.truncate(if lines.count == 0 { max_bytes } else { whole });
                    return Ok(lines);
                } else if is_end {
                    (lines.count, whole) = (lines.count + 1, lines.bytes.len());
                }
            }
            if (piece.len() as u64) < PIECE_BYTES {
                let count = lines.count + u64::from(lines.bytes.len() > whole);
                return Ok(Lines { count, has_more: false, ..lines });
            }
            position += PIECE_BYTES;
        }
    }

    /// Replaces the one place in a file that has the text `old`. If there is none, or several, the file stays as it is.
    ///
    /// All other bytes and the file's mode are kept. In a file whose lines end in CRLF, both texts may use LF.
    pub async fn edit_file(&self, path: impl AsRef<Path>, old: &str, new: &str) -> Result<()> {
        let path = &self.instance.working_folder().join(path);
        let _turn = self.edit_turn.lock().await;
        let before = self.read_range(path, 0, u64::MAX).await?;
        let after = replace_once(&before, old, new)
            .map_err(|why| Error::invalid(format!("cannot edit {path:?}: {why}")))?;
        let Err(error) = self.write_file(path, after).await else { return Ok(()) };
        // A write that ran out of room has emptied the file, and what it held fits there still.
        if self.read_range(path, 0, u64::MAX).await.is_ok_and(|now| now != before)
            && let Err(cause) = self.write_file(path, before).await
        {
            return Err(Error::new(
                ErrorKind::FileTransfer,
                format!("{error}. The file is now damaged: {cause}"),
            ));
        }
        Err(error)
    }
}

fn replace_once(content: &[u8], old: &str, new: &str) -> Result<Vec<u8>, &'static str> {
    if old.is_empty() {
        return Err("`old` is empty: give the text to replace, or write the whole file");
    }
    let with_crlf = |text: &str| text.replace("\r\n", "\n").replace('\n', "\r\n");
    let first_end = content.iter().position(|byte| *byte == b'\n');
    let is_crlf = first_end.is_some_and(|end| content[..end].ends_with(b"\r"));
    let as_saved = is_crlf.then(|| (with_crlf(old), with_crlf(new)));
    for (old, new) in as_saved.into_iter().chain([(old.into(), new.into())]) {
        let Some(at) = memchr::memmem::find(content, old.as_bytes()) else { continue };
        if memchr::memmem::find(&content[at + 1..], old.as_bytes()).is_some() {
            return Err(
                "it has `old` in several places: add the lines around the one that is meant",
            );
        }
        return Ok([&content[..at], new.as_bytes(), &content[at + old.len()..]].concat());
    }
    Err(
        "it does not have `old`: read it again, and give the text exactly, with its spaces and tabs",
    )
}

#[cfg(test)]
mod tests {
    use super::replace_once;

    #[test]
    fn an_edit_keeps_the_encoding_and_the_line_ends_and_needs_one_place() {
        let saved = b"\xef\xbb\xbfcaf\xe9\r\na\r\nb\r\n";
        assert_eq!(
            replace_once(saved, "a\nb", "c\nd").unwrap(),
            b"\xef\xbb\xbfcaf\xe9\r\nc\r\nd\r\n"
        );
        assert_eq!(replace_once(b"a\r\nb\nc", "b\nc", "d").unwrap(), b"a\r\nd");
        for (old, why) in [("aa", "several"), ("b", "does not have"), ("", "empty")] {
            assert!(replace_once(b"aaa", old, "").unwrap_err().contains(why));
        }
    }
}
