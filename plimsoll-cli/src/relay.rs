//! Passes the program's output on to this process's own.

use std::io::{self, IsTerminal};
use std::time::Duration;

use plimsoll::terminal::Filter;
use plimsoll::{ExecutionResult, Output};
use tokio::io::AsyncWriteExt;

use crate::stdio::{self, AsyncStream};
use crate::terminal::{self, Escaper};

/// A terminal that takes no output must not keep this process from ending.
const UNDO_TIMEOUT: Duration = Duration::from_secs(1);

/// Passes output on as it comes. With a cap, that is its head, and the tail follows at the end.
pub(crate) struct Relay {
    streams: [Stream; 2],
}

struct Stream {
    sink: AsyncStream,
    guard: Guard,
    head: usize,
    passed: usize,
}

/// What stands between the program and where its output goes.
enum Guard {
    /// It goes to a file or a pipe.
    None,
    /// It goes to a terminal, and is shown as text.
    Escaper(Escaper),
    /// It goes from the program's terminal to the user's, and may draw on the screen.
    Filter(Box<Filter>),
}

impl Relay {
    pub(crate) fn new(sinks: [stdio::Stream; 2], cap: Option<u64>, has_terminal: bool) -> Relay {
        let head = cap.and_then(|cap| (cap - cap / 2).try_into().ok()).unwrap_or(usize::MAX);
        let streams = sinks.map(|sink| Stream {
            guard: match (sink.file().is_terminal(), has_terminal) {
                (false, _) => Guard::None,
                (true, false) => Guard::Escaper(Escaper::default()),
                (true, true) => Guard::Filter(Box::default()),
            },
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

    /// Leaves the screen, the cursor and the mouse as they were before the program.
    pub(crate) async fn undo_modes(&mut self) {
        let stream = &mut self.streams[0];
        if let Guard::Filter(_) = stream.guard {
            // A terminal that has hung up needs nothing undone.
            let _ = tokio::time::timeout(UNDO_TIMEOUT, stream.write(&[], true)).await;
        }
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
        let escaped = match &mut self.guard {
            Guard::None => None,
            Guard::Escaper(escaper) => Some(escaper.push(bytes, last)),
            Guard::Filter(filter) if last => Some(filter.pass(bytes) + &filter.finish()),
            Guard::Filter(filter) => Some(filter.pass(bytes)),
        };
        let bytes = escaped.as_ref().map_or(bytes, String::as_bytes);
        if bytes.is_empty() {
            return Ok(());
        }
        self.sink.write_all(bytes).await?;
        self.sink.flush().await
    }
}
