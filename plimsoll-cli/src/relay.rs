//! Streams between the sandbox and this process's own input and output.

use std::io::{self, IsTerminal};

use plimsoll::{ExecutionResult, Output, Stdin};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::terminal::{self, Escaper};

/// Passes output on as it comes. With a cap, that is its head, and the tail follows at the end.
pub(crate) struct Relay {
    streams: [Stream; 2],
}

struct Stream {
    sink: Box<dyn AsyncWrite + Unpin>,
    escaper: Option<Escaper>,
    head: usize,
    passed: usize,
}

impl Relay {
    pub(crate) fn new(cap: Option<u64>) -> Relay {
        let head = cap.and_then(|cap| (cap - cap / 2).try_into().ok()).unwrap_or(usize::MAX);
        let stream = |sink, is_terminal: bool| Stream {
            sink,
            escaper: is_terminal.then(Escaper::default),
            head,
            passed: 0,
        };
        let stdout = stream(Box::new(tokio::io::stdout()), io::stdout().is_terminal());
        Relay {
            streams: [stdout, stream(Box::new(tokio::io::stderr()), io::stderr().is_terminal())],
        }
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

/// Passes standard input on, until it ends or the program stops reading.
pub(crate) async fn feed(program: Option<Stdin>) -> Option<()> {
    let (mut program, mut own, mut bytes) = (program?, tokio::io::stdin(), Vec::new());
    loop {
        bytes.clear();
        bytes.reserve(64 << 10);
        own.read_buf(&mut bytes).await.ok().filter(|count| *count > 0)?;
        program.write(&bytes).await.ok()?;
    }
}
