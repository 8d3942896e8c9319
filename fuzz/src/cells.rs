//! The records of a cell or a call to the lasting shell, from an interpreter that prints anything at all.
//!
//! The first byte chooses the language and the stream. In the rest, [`MARK`] after a NUL stands for the cell's random mark.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use plimsoll_core::backend::{Admitted, Exit, Instance, Process, async_trait};
use plimsoll_core::{
    Boundary, Cell, Command, Output, Result, Runner, Sandbox, Spec, Termination, Tier,
};
use tokio::sync::{Mutex as AsyncMutex, mpsc};

const MARK: u8 = 1;

#[derive(Clone)]
struct Interpreter {
    printed: Vec<u8>,
    is_stderr: bool,
    piece_bytes: usize,
    /// With the NUL before it.
    mark: Arc<OnceLock<Vec<u8>>>,
    boundary: Boundary,
}

struct Running {
    interpreter: Interpreter,
    sender: Mutex<Option<mpsc::UnboundedSender<Output>>>,
    output: AsyncMutex<mpsc::UnboundedReceiver<Output>>,
    killed: tokio::sync::Notify,
}

/// All that the caller learns.
#[derive(Debug, PartialEq)]
struct Seen {
    output: Vec<u8>,
    termination: Termination,
    reply: String,
}

pub(crate) fn feed(bytes: &[u8]) -> bool {
    let Some((choice, printed)) = bytes.split_first() else { return false };
    let (is_shell, is_stderr) = (choice & 1 != 0, choice & 2 != 0);
    let [whole, split] = crate::finish(async {
        let piece_bytes = usize::from(choice >> 2) + 1;
        [
            evaluate(printed, is_shell, is_stderr, usize::MAX).await,
            evaluate(printed, is_shell, is_stderr, piece_bytes).await,
        ]
    });
    assert_eq!(whole, split);
    assert!(lacks_only_records(&whole.output, printed), "{whole:?}");
    matches!(whole.termination, Termination::Exited { .. })
}

async fn evaluate(printed: &[u8], is_shell: bool, is_stderr: bool, piece_bytes: usize) -> Seen {
    let (mark, boundary) = (Arc::<OnceLock<_>>::default(), Boundary::new(Tier::Process, "1"));
    let interpreter = Interpreter {
        printed: printed.into(),
        is_stderr,
        piece_bytes,
        mark: mark.clone(),
        boundary,
    };
    let runner = Runner::new(Tier::Process).backend(Arc::new(interpreter));
    let session = runner.session(Spec::new()).await.unwrap();
    let (result, reply) = if is_shell {
        (session.shell("any").await.unwrap(), String::new())
    } else {
        let done = session.eval(Cell::python("any")).await.unwrap();
        let reply = (&done.value, &done.traceback, &done.pictures, &done.displays, done.state_kept);
        let reply = format!("{reply:?}");
        (done.result, reply)
    };
    serde_json::to_string(&result).unwrap();
    let output = if is_stderr { result.stderr() } else { result.stdout() };
    let output = replace(output, mark.get().unwrap(), &[0, MARK]);
    Seen { output, termination: result.termination(), reply }
}

/// Whether `output` is `printed`, but for some lines from a NUL and the mark to the next newline.
fn lacks_only_records(output: &[u8], mut printed: &[u8]) -> bool {
    // The bytes around a record can spell another, so more than one length of output may match so far.
    let mut matched = BTreeSet::from([0]);
    while !printed.is_empty() {
        let next_start = printed.windows(2).skip(1).position(|pair| pair == [0, MARK]);
        let line_end = printed.iter().position(|byte| *byte == b'\n');
        let length =
            next_start.into_iter().chain(line_end).min().map_or(printed.len(), |at| at + 1);
        let (piece, rest) = printed.split_at(length);
        let is_record = piece.starts_with(&[0, MARK]) && piece.ends_with(b"\n");
        let kept = matched.iter().filter(|at| output[**at..].starts_with(piece));
        let taken_out = matched.iter().filter(|_| is_record);
        matched = kept.map(|at| at + piece.len()).chain(taken_out.copied()).collect();
        printed = rest;
    }
    matched.contains(&output.len())
}

fn replace(mut bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::new();
    while let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
        replaced.extend([&bytes[..at], new].concat());
        bytes = &bytes[at + old.len()..];
    }
    [&replaced, bytes].concat()
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "\x00out\0\0\x01vNA==\nmore\0\x01v!\n\0\x01tYQ==\n\0\x01eMyAxIDIgMw==\n",
        "\x08\0\x01p\n\0\x01qYWJj\n\0\x01ddGV4dC9jc3Y=\n\0\x01mYSxi\n\0\x01eMCAxIDI=\n\0",
        "\x01out\n\0\x01s127\nlater\0\x01",
        "\x07err\0\x01s1\n\0\x01e\n",
    ];
    seeds.map(Into::into).into()
}

#[async_trait]
impl Sandbox for Interpreter {
    fn name(&self) -> &str {
        "hostile"
    }

    fn tier(&self) -> Tier {
        Tier::Process
    }

    async fn declare(&self) -> Result<Boundary> {
        Ok(self.boundary.clone())
    }

    async fn open(&self, _: Admitted) -> Result<Box<dyn Instance>> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Instance for Interpreter {
    fn boundary(&self) -> &Boundary {
        &self.boundary
    }

    async fn spawn(&self, _: &Command) -> Result<Box<dyn Process>> {
        let (sender, output) = mpsc::unbounded_channel();
        Ok(Box::new(Running {
            interpreter: self.clone(),
            sender: Mutex::new(Some(sender)),
            output: output.into(),
            killed: Default::default(),
        }))
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Process for Running {
    /// The other stream ends last, so that the host reads all of the input however it is split.
    async fn write(&self, header: &[u8]) -> Result<()> {
        let Interpreter { printed, is_stderr, piece_bytes, mark, .. } = &self.interpreter;
        let mark = mark
            .get_or_init(|| [b"\0", header.split(|byte| *byte == b' ').next().unwrap()].concat());
        let sender = self.sender.lock().unwrap().take().unwrap();
        for piece in replace(printed, &[0, MARK], mark).chunks(*piece_bytes).map(Vec::from) {
            sender
                .send(if *is_stderr { Output::Stderr(piece) } else { Output::Stdout(piece) })
                .ok();
        }
        let end = |record: &[u8]| [mark, record].concat();
        let last =
            if *is_stderr { Output::Stdout(end(b"s0\n")) } else { Output::Stderr(end(b"e\n")) };
        sender.send(last).ok();
        Ok(())
    }

    fn close_stdin(&self) {}

    async fn read(&self) -> Option<Output> {
        self.output.lock().await.recv().await
    }

    async fn wait(&self) -> Exit {
        self.killed.notified().await;
        Termination::Cancelled.into()
    }

    fn kill(&self) {
        self.killed.notify_one();
    }
}
