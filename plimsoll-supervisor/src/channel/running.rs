//! The receiving side of one command: it checks the command's messages, and passes them to its handle.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use plimsoll_core::backend::Exit;
use plimsoll_core::{Control, Note, Output, Termination};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::attempts::Attempts;
use super::daemons::leftovers_note;
use super::host_side::{Baseline, Monitor};
use super::violation::Violation;
use crate::wire::{
    CHUNK, Ending, INPUT_WINDOW, LAST_OUTPUT, Leftovers, OUTPUT_WINDOW, PIECE_COST, SpawnError,
    Status,
};

/// The most output that an honest supervisor has outstanding.
const MAX_UNREAD: usize = OUTPUT_WINDOW + 2 * LAST_OUTPUT + 4 * CHUNK;

/// A command that the supervisor has been told to start, and has not reported as ended.
pub(super) struct RunningCommand {
    start: Option<oneshot::Sender<Result<(), SpawnError>>>,
    output: mpsc::UnboundedSender<Output>,
    exit: oneshot::Sender<Exit>,
    guard: CloseInputOnDrop,
    pub(super) attempts: Arc<Mutex<Attempts>>,
    pub(super) baseline: Baseline,
    pub(super) keeps_daemons: bool,
    /// A file request has none.
    pub(super) has_result: bool,
    /// The limit that the host has killed the command for. The handle can still ask once the command has ended.
    pub(super) verdict: Arc<OnceLock<Termination>>,
}

/// The other ends of a [`RunningCommand`]'s queues, for the caller's handle.
pub(super) struct Receivers {
    pub(super) output: mpsc::UnboundedReceiver<Output>,
    pub(super) exit: oneshot::Receiver<Exit>,
    pub(super) windows: Arc<Windows>,
    pub(super) attempts: Arc<Mutex<Attempts>>,
}

/// The flow control of one command, which its handle shares.
pub(super) struct Windows {
    /// The cost of the output that has arrived, and that the supervisor has no new credit for.
    pub(super) unread: AtomicUsize,
    /// One permit for each byte of input that may be sent.
    pub(super) input: Semaphore,
    /// What its [`Ending`] said.
    pub(super) wrote_nothing: AtomicBool,
}

/// How a command ended, before its caller has been told.
pub(super) struct PendingExit {
    exit: Exit,
    caller: oneshot::Sender<Exit>,
}

/// Wakes a writer that waits for room in the input window of a command that is gone.
struct CloseInputOnDrop {
    windows: Arc<Windows>,
}

impl RunningCommand {
    pub(super) fn new(
        baseline: Baseline,
    ) -> (RunningCommand, oneshot::Receiver<Result<(), SpawnError>>, Receivers) {
        let (start_sender, start) = oneshot::channel();
        let (output_sender, output) = mpsc::unbounded_channel();
        let (exit_sender, exit) = oneshot::channel();
        let windows = Arc::new(Windows {
            unread: AtomicUsize::new(0),
            input: Semaphore::new(INPUT_WINDOW),
            wrote_nothing: false.into(),
        });
        let attempts = Arc::<Mutex<Attempts>>::default();
        let command = RunningCommand {
            attempts: attempts.clone(),
            start: Some(start_sender),
            output: output_sender,
            exit: exit_sender,
            guard: CloseInputOnDrop { windows: windows.clone() },
            baseline,
            keeps_daemons: false,
            has_result: true,
            verdict: Arc::default(),
        };
        (command, start, Receivers { output, exit, windows, attempts })
    }

    pub(super) fn report_start(
        &mut self,
        outcome: Result<(), SpawnError>,
    ) -> Result<(), Violation> {
        let start = self.start.take().ok_or(Violation::AlreadyStarted)?;
        // The caller may have stopped waiting.
        let _ = start.send(outcome);
        Ok(())
    }

    pub(super) fn output(&self, stderr: bool, bytes: Vec<u8>) -> Result<(), Violation> {
        if bytes.is_empty() {
            return Err(Violation::EmptyOutput);
        }
        let cost = bytes.len() + PIECE_COST;
        if self.guard.windows.unread.fetch_add(cost, Relaxed) + cost > MAX_UNREAD {
            return Err(Violation::OutputBeyondWindow);
        }
        let piece = if stderr { Output::Stderr(bytes) } else { Output::Stdout(bytes) };
        // Nobody may be reading any more.
        let _ = self.output.send(piece);
        Ok(())
    }

    pub(super) fn input_taken(&self, count: u32) -> Result<(), Violation> {
        let input = &self.guard.windows.input;
        if input.available_permits() + count as usize > INPUT_WINDOW {
            return Err(Violation::InputBeyondWindow);
        }
        input.add_permits(count as usize);
        Ok(())
    }

    pub(super) fn input_closed(&self) {
        self.guard.windows.input.close();
    }

    /// Ends a command that the supervisor has reported as ended.
    pub(super) fn ended(
        self,
        ending: &Ending,
        filled_disk: bool,
        input_read: Option<u64>,
        daemons_note: Option<Note>,
        monitor: &dyn Monitor,
    ) {
        self.guard.windows.wrote_nothing.store(ending.wrote_nothing, Relaxed);
        let mut exit = Exit::from(match ending.status {
            Status::Exited { code } => Termination::Exited { code: code.into() },
            Status::Signaled { signal } => Termination::Signaled { signal: signal.into() },
            Status::Killed => Termination::Cancelled,
            Status::OutOfMemory => Termination::MemoryLimit,
            Status::Expired => Termination::TimedOut,
        });
        exit.elapsed = Some(Duration::from_micros(ending.elapsed_us));
        exit.stdin_read = input_read;
        exit.cpu = Some(Duration::from_micros(ending.cpu_us));
        exit.peak_memory = Some(ending.peak_memory).filter(|bytes| *bytes > 0);
        exit.notes.extend(daemons_note);
        if filled_disk {
            exit.limits_reached.insert(Control::DISK);
        }
        let mut pending = self.finish(exit, monitor);
        // At a limit, its first process may just have been killed before the others.
        if let Termination::Exited { .. } | Termination::Signaled { .. } = pending.exit.termination
            && let Leftovers::Killed { count, first_names } = &ending.leftovers
        {
            pending.exit.notes.push(leftovers_note(*count, first_names));
        }
        pending.deliver();
    }

    /// Ends a command whose channel has ended.
    pub(super) fn disconnected(
        mut self,
        termination: Termination,
        monitor: &dyn Monitor,
    ) -> PendingExit {
        // The program may have started, so its caller gets a result that says what is known.
        let _ = self.report_start(Ok(()));
        self.finish(termination.into(), monitor)
    }

    fn finish(self, mut exit: Exit, monitor: &dyn Monitor) -> PendingExit {
        exit.termination = self.verdict.get().copied().unwrap_or(exit.termination);
        monitor.account(self.baseline, &mut exit);
        PendingExit { exit, caller: self.exit }
    }
}

impl PendingExit {
    pub(super) fn deliver(self) {
        // The caller may have dropped its handle.
        let _ = self.caller.send(self.exit);
    }
}

impl Drop for CloseInputOnDrop {
    fn drop(&mut self) {
        self.windows.input.close();
    }
}
