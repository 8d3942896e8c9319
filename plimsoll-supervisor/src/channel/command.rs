//! The caller's handle on one command.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use plimsoll_core::backend::{Exit, Process, async_trait};
use plimsoll_core::internal::{lock, run_blocking, timeout_unless_paused};
use plimsoll_core::{
    Command, Control, Error, ErrorKind, Note, Output, Result, TerminalSize, Termination,
};
use tokio::sync::{Mutex, mpsc, oneshot};

use super::attempts::Attempts;
use super::environment::window_size;
use super::host_side::Baseline;
use super::mux::{Mux, closed};
use super::running::{Receivers, RunningCommand, Windows};
use crate::wire::{
    ArchiveAction, ArchiveRequest, CHUNK, Exec, FileAction, FileAnswer, HostMessage, OUTPUT_WINDOW,
    PIECE_COST,
};

/// How long after the host's own deadline the supervisor ends the command.
const BACKSTOP: Duration = Duration::from_secs(1);
/// For a file request or an archive. Core has no deadline for those, and the code may have stopped the supervisor.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const ARCHIVE_TIMEOUT: Duration = Duration::from_secs(3600);

type FollowUp =
    for<'a> fn(&'a Arc<Mux>, usize) -> Pin<Box<dyn Future<Output = Vec<Note>> + Send + 'a>>;

pub(super) struct CommandHandle {
    id: u64,
    mux: Arc<Mux>,
    windows: Arc<Windows>,
    verdict: Arc<OnceLock<Termination>>,
    output: Mutex<OutputQueue>,
    exit: Mutex<oneshot::Receiver<Exit>>,
    /// For an interpreter: how things stood when its cell began.
    cell_baseline: std::sync::Mutex<Baseline>,
    /// What is done after the command, and after each of its cells. It is given `mark`.
    follow_up: Option<FollowUp>,
    attempts: Arc<std::sync::Mutex<Attempts>>,
    /// The write-back's mark from when it, or its cell, began.
    mark: AtomicUsize,
}

struct OutputQueue {
    pieces: mpsc::UnboundedReceiver<Output>,
    /// The cost of what the caller has read since the supervisor last got credit.
    uncredited: usize,
}

pub(super) async fn spawn(mux: &Arc<Mux>, command: &Command, exec: Exec) -> Result<CommandHandle> {
    let (mut running, start, receivers) = RunningCommand::new(mux.monitor.baseline());
    running.keeps_daemons = exec.keeps_daemons;
    running.has_result = exec.path_request.is_none() && exec.archive.is_none();
    let (verdict, has_deadline) = (running.verdict.clone(), running.has_result);
    let id = mux.add_command(running)?;

    // The handle exists before the message is sent, so that dropping this future kills the command.
    let handle = CommandHandle::new(mux, id, verdict, receivers);
    let backstop_ms = (command.get_timeout() + BACKSTOP).as_millis() as u64;
    mux.send(HostMessage::Spawn { id, exec, backstop_ms });
    let started = match has_deadline {
        true => Some(start.await),
        false => timeout_unless_paused(START_TIMEOUT, || mux.pauses.load(Relaxed), start).await,
    };
    if started.is_none() {
        mux.teardown.abandon();
    }
    match started.and_then(|started| started.ok()).ok_or_else(closed)? {
        Ok(()) => Ok(handle),
        Err(cause) => {
            let command = command.clone();
            let explain = mux.explain;
            run_blocking(move || Err(explain(cause, &command))).await
        }
    }
}

/// Starts a process that packs or unpacks the sandbox's own files.
pub(super) async fn archive(
    mux: &Arc<Mux>,
    action: ArchiveAction,
    skipped: Vec<PathBuf>,
) -> Result<CommandHandle> {
    let exec = Exec { archive: Some(ArchiveRequest { action, skipped }), ..Exec::default() };
    spawn(mux, &Command::new("sandbox-files").timeout(ARCHIVE_TIMEOUT), exec).await
}

/// A command that was started in the sandbox that this one is a copy of.
pub(super) fn inherit(mux: &Arc<Mux>, id: u64) -> CommandHandle {
    let (mut running, _, receivers) =
        RunningCommand::new(Baseline { cpu: None, ..mux.monitor.baseline() });
    // Only the original's host knows whether it asked for that.
    running.keeps_daemons = true;
    let _ = running.report_start(Ok(()));
    let handle = CommandHandle::new(mux, id, running.verdict.clone(), receivers);
    mux.inherit_command(id, running);
    handle
}

impl CommandHandle {
    fn new(
        mux: &Arc<Mux>,
        id: u64,
        verdict: Arc<OnceLock<Termination>>,
        receivers: Receivers,
    ) -> CommandHandle {
        CommandHandle {
            id,
            mux: mux.clone(),
            windows: receivers.windows,
            verdict,
            output: Mutex::new(OutputQueue { pieces: receivers.output, uncredited: 0 }),
            exit: Mutex::new(receivers.exit),
            cell_baseline: Default::default(),
            follow_up: None,
            attempts: receivers.attempts,
            mark: mux.write_back.mark().into(),
        }
    }

    pub(super) fn followed_by(mut self, follow_up: FollowUp) -> CommandHandle {
        self.follow_up = Some(follow_up);
        self
    }
}

#[async_trait]
impl Process for CommandHandle {
    async fn write(&self, bytes: &[u8]) -> Result<()> {
        for chunk in bytes.chunks(CHUNK) {
            let room = self.windows.input.acquire_many(chunk.len() as u32).await;
            room.map_err(|_| Error::new(ErrorKind::Closed, "the program's input is closed"))?
                .forget();
            self.mux.send(HostMessage::Input { id: self.id, bytes: chunk.to_vec() });
        }
        Ok(())
    }

    fn close_stdin(&self) {
        self.mux.send(HostMessage::EndInput { id: self.id });
    }

    async fn read(&self) -> Option<Output> {
        let OutputQueue { pieces, uncredited } = &mut *self.output.lock().await;
        let piece = pieces.recv().await?;
        let (Output::Stdout(bytes) | Output::Stderr(bytes)) = &piece;
        *uncredited += bytes.len() + PIECE_COST;
        if *uncredited >= OUTPUT_WINDOW / 4 {
            let cost = std::mem::take(uncredited);
            self.windows.unread.fetch_sub(cost, Relaxed);
            self.mux.send(HostMessage::Credit { id: self.id, cost: cost as u32 });
        }
        Some(piece)
    }

    async fn wait(&self) -> Exit {
        let exit = (&mut *self.exit.lock().await).await;
        exit.unwrap_or_else(|_| Termination::SandboxLost.into())
    }

    async fn review(&self, exit: &mut Exit) {
        if self.mux.coverage.polls_disk {
            let verdict =
                self.mux.monitor.check_disk(self.windows.wrote_nothing.load(Relaxed)).await;
            if let Termination::Exited { .. } | Termination::Signaled { .. } = exit.termination {
                exit.termination = verdict.unwrap_or(exit.termination);
            }
        }
        if let Some(follow_up) = self.follow_up {
            exit.notes.extend(follow_up(&self.mux, self.mark.load(Relaxed)).await);
        }
        // An interpreter can exit before its last cell is reviewed, and must leave that its attempts.
        if let Some(explainer) = self.mux.explainer.clone()
            && exit.termination != (Termination::Exited { code: 0 })
        {
            let attempts = lock(&self.attempts).take();
            let notes = run_blocking(move || Ok(attempts.explain(&*explainer))).await;
            exit.notes.extend(notes.into_iter().flatten());
        }
    }

    fn kill(&self) {
        self.mux.send(HostMessage::Kill { id: self.id });
    }

    fn interrupt(&self) {
        self.mux.send(HostMessage::Interrupt { id: self.id, after_ms: 0 });
    }

    fn signal(&self, signal: i32) -> bool {
        self.mux.send(HostMessage::Signal { id: self.id, signal });
        true
    }

    fn resize(&self, size: TerminalSize) {
        self.mux.send(HostMessage::Resize { id: self.id, size: window_size(size) });
    }

    fn mark_children(&self) {
        self.mux.send(HostMessage::MarkChildren { id: self.id });
    }

    fn id(&self) -> u64 {
        self.id
    }

    fn begin_cell(&self, timeout: Duration) {
        *lock(&self.cell_baseline) = self.mux.monitor.baseline();
        lock(&self.attempts).clear();
        self.mark.store(self.mux.write_back.mark(), Relaxed);
        // It is interrupted even if the host has stalled. Between cells, a driver ignores that.
        let after_ms = (timeout + BACKSTOP).as_millis() as u64;
        self.mux.send(HostMessage::Interrupt { id: self.id, after_ms });
    }

    async fn end_cell(&self, exit: &mut Exit) {
        let mux = &self.mux;
        mux.send(HostMessage::Interrupt { id: self.id, after_ms: u64::MAX });
        // The supervisor passes on all of the cell's attempts before it answers.
        if (!mux.coverage.polls_disk || mux.explainer.is_some())
            && let Ok(FileAnswer::Space { is_full: true }) =
                mux.ask_scratch(FileAction::CheckSpace).await
            && !mux.coverage.polls_disk
        {
            exit.limits_reached.insert(Control::DISK);
        }
        mux.catch_up();
        exit.termination = self.verdict.get().copied().unwrap_or(exit.termination);
        let baseline = std::mem::take(&mut *lock(&self.cell_baseline));
        let own_cpu = exit.cpu;
        mux.monitor.account(baseline, exit);
        // An interpreter lives beside other commands, so its own count of CPU time is the better one.
        exit.cpu = own_cpu.or(exit.cpu);
        exit.notes.extend(mux.take_daemons_note());
        self.review(exit).await;
    }
}

impl Drop for CommandHandle {
    fn drop(&mut self) {
        if !self.output.get_mut().pieces.is_closed() {
            self.kill();
        }
    }
}
