//! Passes the program's output on to this process's own.

use std::io::{self, IsTerminal};

use plimsoll::{ExecutionResult, Output};
use tokio::io::AsyncWriteExt;

use crate::stdio::{self, AsyncStream};
use crate::terminal::{self, Escaper};

/// Passes output on as it comes. With a cap, that is its head, and the tail follows at the end.
pub(crate) struct Relay {
    streams: [Stream; 2],
}

struct Stream {
    sink: AsyncStream,
    escaper: Option<Escaper>,
    head: usize,
    passed: usize,
}

impl Relay {
    pub(crate) fn new(sinks: [stdio::Stream; 2], cap: Option<u64>) -> Relay {
        let head = cap.and_then(|cap| (cap - cap / 2).try_into().ok()).unwrap_or(usize::MAX);
        let streams = sinks.map(|sink| Stream {
            escaper: sink.file().is_terminal().then(Escaper::default),
            sink: sink.in_background(),
            head,
            passed: 0,
        });
        Relay { streams }
    }

    pub(crate) async fn pass(&mut self, output: Output) -> io::Result<()> {
        let (stream, bytes) = match &output {
            Output::Stdout(bytes) => (&mut self.streams[0], bytes),
            Output::Stderr(bytes) => (&mut self.streams[1], bytes),
        };
        let bytes = &bytes[..bytes.len().min(stream.head - stream.passed)];
        stream.passed += bytes.len();
        stream.write(bytes, false).await
    }

    pub(crate) async fn finish(&mut self, result: &ExecutionResult) -> io::Result<()> {
        let kept = [
            ("output", result.stdout(), result.stdout_truncated()),
            ("error", result.stderr(), result.stderr_truncated()),
        ];
        for (stream, (name, bytes, truncated)) in self.streams.iter_mut().zip(kept) {
            stream.write(bytes.get(stream.head..).unwrap_or_default(), true).await?;
            if truncated && stream.head != usize::MAX {
                terminal::note(format!(
                    "the middle of standard {name} was left out: raise --max-output"
                ));
            }
        }
        Ok(())
    }
}

impl Stream {
    async fn write(&mut self, bytes: &[u8], last: bool) -> io::Result<()> {
        let escaped = self.escaper.as_mut().map(|escaper| escaper.push(bytes, last));
        let bytes = escaped.as_ref().map_or(bytes, String::as_bytes);
        if bytes.is_empty() {
            return Ok(());
        }
        self.sink.write_all(bytes).await?;
        self.sink.flush().await
    }
}
