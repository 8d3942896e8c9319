//! One command: the caller's handle, and the line by which its reports reach that handle.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use plimsoll_core::backend::{Exit, Process, async_trait};
use plimsoll_core::internal::lock;
use plimsoll_core::{Command, Control, Error, ErrorKind, Note, Output, Result, Termination};
use tokio::sync::{Mutex, Semaphore, mpsc, oneshot};

use super::switchboard::{Switchboard, closed};
use crate::launch::run_blocking;
use crate::meter::Mark;
use crate::obstacle;
use crate::wire::{
    CHUNK, Ending, Exec, FileAction, FileAnswer, HostMessage, INPUT_WINDOW, LAST_OUTPUT,
    OUTPUT_WINDOW, PIECE_COST, SpawnError, Status,
};

/// The most output that an honest supervisor has outstanding.
const MOST_UNREAD: usize = OUTPUT_WINDOW + 2 * LAST_OUTPUT + 4 * CHUNK;
/// How long after the host's own deadline the supervisor ends the command.
const BACKSTOP: Duration = Duration::from_secs(1);

pub(super) struct Handle {
    id: u64,
    board: Arc<Switchboard>,
    flow: Arc<Flow>,
    /// With the cost that has been read and not yet credited.
    output: Mutex<(mpsc::UnboundedReceiver<Output>, usize)>,
    exit: Mutex<oneshot::Receiver<Exit>>,
    /// For an interpreter: how things stood when its cell began.
    cell: std::sync::Mutex<(Mark, Option<Note>)>,
}

pub(super) struct Line {
    start: Option<oneshot::Sender<Option<SpawnError>>>,
    output: mpsc::UnboundedSender<Output>,
    exit: oneshot::Sender<Exit>,
    flow: Closing,
    pub(super) mark: Mark,
    /// Another sandbox that was writing to the same folder when this command began.
    conflict: Option<Note>,
    /// The limit that the host has killed the command for.
    pub(super) verdict: Option<Termination>,
}

struct Flow {
    unread: AtomicUsize,
    input: Semaphore,
}

/// Wakes a writer when the line goes.
struct Closing(Arc<Flow>);

pub(super) async fn spawn(
    board: &Arc<Switchboard>,
    command: &Command,
    exec: Exec,
) -> Result<Handle> {
    let ((start, started), (exit, exited)) = (oneshot::channel(), oneshot::channel());
    let (output, pieces) = mpsc::unbounded_channel();
    let flow = Arc::new(Flow { unread: AtomicUsize::new(0), input: Semaphore::new(INPUT_WINDOW) });
    let (start, mark) = (Some(start), board.meter.mark());
    let id = board.connect(Line {
        start,
        output,
        exit,
        flow: Closing(flow.clone()),
        mark,
        conflict: board.writers.conflict(),
        verdict: None,
    })?;

    // It exists before the order is sent, so that dropping this future kills the command.
    let (output, exit) = (Mutex::new((pieces, 0)), Mutex::new(exited));
    let handle = Handle { id, board: board.clone(), flow, output, exit, cell: Default::default() };
    let backstop_ms = (command.get_timeout() + BACKSTOP).as_millis() as u64;
    board.send(HostMessage::Spawn { id, exec, backstop_ms });
    match started.await.map_err(|_| closed())? {
        None => Ok(handle),
        Some(obstacle) => {
            let command = command.clone();
            run_blocking(move || Err(obstacle::explain(obstacle, &command))).await
        }
    }
}

#[async_trait]
impl Process for Handle {
    async fn write(&self, bytes: &[u8]) -> Result<()> {
        for chunk in bytes.chunks(CHUNK) {
            let room = self.flow.input.acquire_many(chunk.len() as u32).await;
            room.map_err(|_| Error::new(ErrorKind::Closed, "the program's input is closed"))?
                .forget();
            self.board.send(HostMessage::Input { id: self.id, bytes: chunk.to_vec() });
        }
        Ok(())
    }

    fn close_stdin(&self) {
        self.board.send(HostMessage::EndInput { id: self.id });
    }

    async fn read(&self) -> Option<Output> {
        let (pieces, uncredited) = &mut *self.output.lock().await;
        let piece = pieces.recv().await?;
        let (Output::Stdout(bytes) | Output::Stderr(bytes)) = &piece;
        *uncredited += bytes.len() + PIECE_COST;
        if *uncredited >= OUTPUT_WINDOW / 4 {
            let cost = std::mem::take(uncredited);
            self.flow.unread.fetch_sub(cost, Relaxed);
            self.board.send(HostMessage::Credit { id: self.id, cost: cost as u32 });
        }
        Some(piece)
    }

    async fn wait(&self) -> Exit {
        let exit = (&mut *self.exit.lock().await).await;
        exit.unwrap_or_else(|_| Termination::SandboxLost.into())
    }

    async fn review(&self, exit: &mut Exit) {
        if self.board.meter.scratch.is_some() {
            let board = self.board.clone();
            let verdict = run_blocking(move || Ok(board.meter.check_disk_at_rest())).await;
            if let Termination::Exited { .. } | Termination::Signaled { .. } = exit.termination {
                exit.termination = verdict.ok().flatten().unwrap_or(exit.termination);
            }
        }
    }

    fn kill(&self) {
        self.board.send(HostMessage::Kill { id: self.id });
    }

    fn interrupt(&self) {
        self.board.send(HostMessage::Interrupt { id: self.id, after_ms: 0 });
    }

    fn signal(&self, signal: i32) -> bool {
        self.board.send(HostMessage::Signal { id: self.id, signal });
        true
    }

    fn begin_cell(&self, timeout: Duration) {
        *lock(&self.cell) = (self.board.meter.mark(), self.board.writers.conflict());
        // It is interrupted even if the host has stalled. Between cells, a driver ignores that.
        let after_ms = (timeout + BACKSTOP).as_millis() as u64;
        self.board.send(HostMessage::Interrupt { id: self.id, after_ms });
    }

    async fn end_cell(&self, exit: &mut Exit) {
        let board = &self.board;
        board.send(HostMessage::Interrupt { id: self.id, after_ms: u64::MAX });
        if board.meter.scratch.is_none()
            && let Ok(FileAnswer::Space { is_full: true }) =
                board.ask_scratch(FileAction::CheckSpace).await
        {
            exit.limits_reached.insert(Control::DISK);
        }
        exit.termination = board.verdict_on(self.id).unwrap_or(exit.termination);
        let (mark, conflict) = std::mem::take(&mut *lock(&self.cell));
        let own_cpu = exit.cpu;
        board.meter.settle(mark, exit);
        // An interpreter lives beside other commands, so only its own count of CPU time will do.
        exit.cpu = own_cpu;
        exit.notes.extend(conflict.or_else(|| board.writers.conflict()));
        self.review(exit).await;
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.output.get_mut().0.is_closed() {
            self.kill();
        }
    }
}

impl Line {
    pub(super) fn started(&mut self) -> Option<()> {
        self.start.take().map(|start| drop(start.send(None)))
    }

    pub(super) fn refused(mut self, obstacle: SpawnError) -> Option<()> {
        self.start.take().map(|start| drop(start.send(Some(obstacle))))
    }

    pub(super) fn output(&self, stderr: bool, bytes: Vec<u8>) -> Option<()> {
        let cost = bytes.len() + PIECE_COST;
        if bytes.is_empty() || self.flow.0.unread.fetch_add(cost, Relaxed) + cost > MOST_UNREAD {
            return None;
        }
        // Nobody may be reading any more.
        let _ =
            self.output.send(if stderr { Output::Stderr(bytes) } else { Output::Stdout(bytes) });
        Some(())
    }

    pub(super) fn input_taken(&self, count: u32) -> Option<()> {
        let (input, count) = (&self.flow.0.input, count as usize);
        (input.available_permits() + count <= INPUT_WINDOW).then(|| input.add_permits(count))
    }

    pub(super) fn input_closed(&self) {
        self.flow.0.input.close();
    }

    pub(super) fn ended(
        self,
        ending: &Ending,
        scratch_full: bool,
        input_read: Option<u64>,
        board: &Switchboard,
    ) {
        let mut exit = Exit::from(match ending.status {
            Status::Exited { code } => Termination::Exited { code: code.into() },
            Status::Signaled { signal } => Termination::Signaled { signal: signal.into() },
            Status::Killed => Termination::Cancelled,
            Status::OutOfMemory => Termination::MemoryLimit,
            Status::Expired => Termination::TimedOut,
        });
        (exit.elapsed, exit.stdin_read) =
            (Some(Duration::from_micros(ending.elapsed_us)), input_read);
        exit.cpu = Some(Duration::from_micros(ending.cpu_us));
        exit.peak_memory = Some(ending.peak_memory).filter(|bytes| *bytes > 0);
        exit.limits_reached
            .extend((scratch_full && board.meter.scratch.is_none()).then_some(Control::DISK));
        self.finish(exit, board)();
    }

    /// Ends a command whose channel has ended. The returned function tells its caller.
    pub(super) fn cut(
        mut self,
        termination: Termination,
        board: &Switchboard,
    ) -> impl FnOnce() + use<> {
        // The program may have started, so its caller gets a result that says what is known.
        self.started();
        self.finish(termination.into(), board)
    }

    fn finish(self, mut exit: Exit, board: &Switchboard) -> impl FnOnce() + use<> {
        exit.termination = self.verdict.unwrap_or(exit.termination);
        board.meter.settle(self.mark, &mut exit);
        exit.notes.extend(self.conflict.or_else(|| board.writers.conflict()));
        let tell = self.exit;
        move || drop(tell.send(exit))
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.input.close();
    }
}
