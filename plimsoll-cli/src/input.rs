//! Passes standard input on to the program, and gives back what it did not read where that is possible.

use std::io::{self, Seek, SeekFrom};

use plimsoll::{ExecutionResult, Stdin};
use tokio::io::AsyncReadExt;

use crate::os;
use crate::stdio::Stream;

const CHUNK_BYTES: usize = 64 << 10;

pub(crate) struct Input {
    stream: Stream,
    /// Where a regular file stood. It is read by position, and moved only once the run has ended.
    start: Option<u64>,
}

impl Input {
    pub(crate) fn new() -> io::Result<Input> {
        let stream = Stream::stdin()?;
        let is_file = cfg!(unix) && stream.file().metadata()?.is_file();
        let start = is_file.then(|| stream.file().stream_position().ok()).flatten();
        Ok(Input { stream, start })
    }

    /// Returns at the end of the input, or when the program stops reading.
    ///
    /// After an error the program's input stays open, so that it cannot take that for the end.
    pub(crate) async fn feed(&self, program: &mut Option<Stdin>) -> io::Result<()> {
        let mut stream = self.stream.clone().in_background();
        let mut position = self.start;
        while let Some(open) = program {
            let mut bytes = vec![0; CHUNK_BYTES];
            let count = match &mut position {
                None => stream.read(&mut bytes).await?,
                Some(position) => {
                    let own = self.stream.clone();
                    let offset = *position;
                    let read = move || (os::read_at(own.file(), &mut bytes, offset), bytes);
                    let count;
                    (count, bytes) = tokio::task::spawn_blocking(read).await?;
                    count.inspect(|count| *position += *count as u64)?
                }
            };
            if count == 0 || open.write(&bytes[..count]).await.is_err() {
                *program = None;
            }
        }
        Ok(())
    }

    /// Moves a file to just past what the program read, so that the next reader goes on from there.
    pub(crate) fn seek_past_consumed(&self, result: &ExecutionResult) -> io::Result<()> {
        let Some(start) = self.start else { return Ok(()) };
        let end = self.stream.file().metadata()?.len().max(start);
        let position = result.stdin_read().map_or(end, |count| start.saturating_add(count));
        self.stream.file().seek(SeekFrom::Start(position.min(end))).map(drop)
    }
}
