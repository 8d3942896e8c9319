//! Multiplexes commands, file requests and tunnels over one stream.
//!
//! Each sandbox has one task. It writes the host's messages, routes the supervisor's, and kills the
//! commands that the monitor finds over a limit.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use plimsoll_core::internal::{BufferPool, lock, timeout, timeout_unless_paused};
use plimsoll_core::{Command, Error, ErrorKind, Note, Result, Termination};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::attempts::Explainer;
use super::daemons::Daemons;
use super::freeze::{self, Frozen, Hold, ReaderPause, WriterPause};
use super::host_side::{Activity, Copying, Coverage, HostSide, Monitor, Teardown};
use super::reader::FrameReader;
use super::running::RunningCommand;
use super::tunnel_table::{Tunnel, TunnelTable};
use super::violation::Violation;
use super::write_back_state::WriteBack;
use crate::wire::{
    self, FileAction, FileAnswer, GuestMessage, HostMessage, Leftovers, Limit, SpawnError,
    TunnelRequest,
};

/// A supervisor answers a file request at once. One that the code has taken over must not hold the caller.
const FILE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long messages are still read after a removal. A process that could not be killed keeps the stream open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Mux {
    /// Windows bound what waits here.
    outgoing: mpsc::UnboundedSender<HostMessage>,
    table: Mutex<Table>,
    /// Whether any command or daemon is running.
    busy: watch::Sender<bool>,
    /// In a pool only preloaded modules can be running, so polls are rare.
    is_parked: watch::Sender<bool>,
    /// The sandbox has been removed.
    pub(super) removed: Notify,
    /// The monitor's [`Activity`] may be out of date.
    activity_changed: Notify,
    pub(super) pieces: BufferPool,
    pub(super) coverage: Coverage,
    pub(super) monitor: Box<dyn Monitor>,
    pub(super) teardown: Box<dyn Teardown>,
    pub(super) explain: fn(SpawnError, &Command) -> Error,
    pub(super) explainer: Option<Arc<dyn Explainer>>,
    pub(super) copying: Copying,
    pub(super) freeze_turn: tokio::sync::Mutex<()>,
    /// See `Instance::pauses`.
    pub(super) pauses: AtomicU64,
    pub(super) write_back: WriteBack,
}

#[derive(Default)]
struct Table {
    last_id: u64,
    newest_command: u64,
    monitor_reports: u64,
    commands: HashMap<u64, RunningCommand>,
    daemons: Daemons,
    files: HashMap<u64, oneshot::Sender<FileAnswer>>,
    tunnels: TunnelTable,
    reader_pause: Option<ReaderPause>,
    writer_pause: Option<WriterPause>,
    /// How commands end once the channel has ended, or is about to.
    closed_as: Option<Termination>,
}

/// Wakes every waiting caller, even if the executor drops the task.
struct DisconnectOnDrop(Arc<Mux>);

impl Mux {
    pub(super) fn start(
        from: FrameReader<impl AsyncRead + Send + Unpin + 'static>,
        to: impl AsyncWrite + Send + Unpin + 'static,
        HostSide { monitor, teardown, explain, explainer, copying }: HostSide,
        accept_queue: Option<mpsc::Sender<Tunnel>>,
    ) -> Arc<Mux> {
        let (outgoing, queue) = mpsc::unbounded_channel();
        let mux = Arc::new(Mux {
            outgoing,
            table: Mutex::new(Table {
                tunnels: TunnelTable::new(accept_queue),
                ..Table::default()
            }),
            busy: watch::Sender::new(false),
            is_parked: watch::Sender::new(false),
            removed: Notify::new(),
            activity_changed: Notify::new(),
            pieces: from.pieces.clone(),
            coverage: monitor.coverage(),
            monitor,
            teardown,
            explain,
            explainer,
            copying,
            freeze_turn: Default::default(),
            pauses: Default::default(),
            write_back: Default::default(),
        });
        let guard = DisconnectOnDrop(mux.clone());
        tokio::spawn(async move { guard.0.run(from, to, queue).await });
        mux
    }

    async fn run(
        &self,
        from: FrameReader<impl AsyncRead + Unpin>,
        to: impl AsyncWrite + Send + Unpin + 'static,
        queue: mpsc::UnboundedReceiver<HostMessage>,
    ) {
        let drain_deadline = async {
            self.removed.notified().await;
            tokio::time::sleep(DRAIN_TIMEOUT).await;
        };
        tokio::select! {
            routed = self.route_all(from) => if let Err(violation) = routed {
                violation.trace();
            },
            () = drain_deadline => {}
            () = self.send_all(queue, Box::new(to)) => {}
            () = self.follow_monitor(), if self.coverage.polls_limits => {}
            () = self.follow_memory_kills(), if self.coverage.counts_memory_kills => {}
        }
        // The counters are read before the sandbox is removed, and callers are told only afterwards.
        let (commands, termination) = self.disconnect();
        let exits: Vec<_> = commands
            .into_iter()
            .map(|command| command.disconnected(termination, &*self.monitor))
            .collect();
        if !exits.is_empty() || termination == Termination::SandboxLost {
            // A failure is kept, for whoever closes the session.
            let _ = self.teardown.remove().await;
        }
        for exit in exits {
            exit.deliver();
        }
    }

    pub(super) fn send(&self, message: HostMessage) {
        // If the task is gone, the caller learns it from the answer that never comes.
        let _ = self.outgoing.send(message);
    }

    /// Commands that are still running when the channel ends were cancelled, and not lost.
    pub(super) fn expect_end(&self) {
        lock(&self.table).closed_as.get_or_insert(Termination::Cancelled);
    }

    pub(super) fn add_command(&self, mut command: RunningCommand) -> Result<u64> {
        let (mut table, id) = self.next_id()?;
        if table.is_busy() {
            // The sandbox has one CPU counter, which cannot be split between commands.
            for overlapping in table.commands.values_mut().chain([&mut command]) {
                overlapping.baseline.cpu = None;
            }
        }
        table.commands.insert(id, command);
        table.newest_command = id;
        self.busy.send_replace(true);
        Ok(id)
    }

    /// Takes over the daemons and the numbering of the sandbox that this one is a copy of.
    pub(super) fn inherit(&self, last_id: u64, daemons: &[u64]) {
        let mut table = lock(&self.table);
        (table.last_id, table.newest_command) = (last_id, last_id);
        daemons.iter().for_each(|id| table.daemons.add(*id));
        self.busy.send_replace(table.is_busy());
    }

    /// Takes over one of that sandbox's commands, before the supervisor is thawed.
    pub(super) fn inherit_command(&self, id: u64, command: RunningCommand) {
        lock(&self.table).commands.insert(id, command);
        self.busy.send_replace(true);
    }

    pub(super) fn last_id(&self) -> u64 {
        lock(&self.table).last_id
    }

    pub(super) fn is_open(&self) -> bool {
        lock(&self.table).closed_as.is_none()
    }

    /// Once the answer has come, no message moves until the hold is dropped.
    pub(super) fn freeze(&self) -> Result<(Hold, oneshot::Receiver<Frozen>)> {
        let (hold, reader, writer, answer) = Hold::new();
        let (mut table, _) = self.next_id()?;
        (table.reader_pause, table.writer_pause) = (Some(reader), Some(writer));
        self.send(HostMessage::Freeze);
        Ok((hold, answer))
    }

    /// The request is sent at once, before the future is awaited.
    pub(super) fn ask(
        &self,
        name: PathBuf,
        action: FileAction,
    ) -> impl Future<Output = Result<FileAnswer>> {
        let (sender, answer) = oneshot::channel();
        let sent = self.next_id().map(|(mut table, id)| {
            table.files.insert(id, sender);
            self.send(HostMessage::File { id, name, action });
        });
        async move {
            sent?;
            let answer =
                timeout_unless_paused(FILE_TIMEOUT, || self.pauses.load(Relaxed), answer).await;
            if answer.is_none() {
                self.teardown.abandon();
            }
            answer.and_then(|answer| answer.ok()).ok_or_else(closed)
        }
    }

    /// A request on the scratch space as a whole.
    pub(super) async fn ask_scratch(&self, action: FileAction) -> Result<FileAnswer> {
        self.ask(PathBuf::new(), action).await
    }

    /// Acts on the verdicts that the monitor has reached by now.
    pub(super) fn catch_up(&self) {
        self.apply_reports(&mut lock(&self.table));
    }

    pub(super) fn take_daemons_note(&self) -> Option<Note> {
        lock(&self.table).daemons.take_note()
    }

    /// `None` once the sandbox is closed.
    pub(super) fn open_tunnel(&self) -> Option<Tunnel> {
        let mut table = lock(&self.table);
        table.closed_as.is_none().then(|| table.tunnels.open_from_host())
    }

    pub(super) fn close_tunnel(&self, id: u64) {
        lock(&self.table).tunnels.close(id);
        self.send(HostMessage::Tunnel { id, order: TunnelRequest::Close });
    }

    fn next_id(&self) -> Result<(MutexGuard<'_, Table>, u64)> {
        let mut table = lock(&self.table);
        table.last_id += 1;
        let id = table.last_id;
        if table.closed_as.is_some() { Err(closed().nothing_ran()) } else { Ok((table, id)) }
    }

    /// Returns `Ok` at the end of the stream.
    async fn route_all(&self, first: FrameReader<impl AsyncRead + Unpin>) -> Result<(), Violation> {
        let mut next = self.route_stream(first).await?;
        while let Some(stream) = next {
            let mut from = FrameReader::new(stream);
            from.pieces = self.pieces.clone();
            // The supervisor opens a new stream by saying again that it is frozen.
            from.next().await?;
            next = self.route_stream(from).await?;
        }
        Ok(())
    }

    /// Returns the stream that takes this one's place, if any does.
    async fn route_stream(
        &self,
        mut from: FrameReader<impl AsyncRead + Unpin>,
    ) -> Result<Option<Box<dyn AsyncRead + Send + Unpin>>, Violation> {
        while let Some(message) = from.next().await? {
            let GuestMessage::Frozen { commands, daemons } = message else {
                self.route(message)?;
                continue;
            };
            let pause = lock(&self.table).reader_pause.take().ok_or(Violation::OutOfTurn)?;
            let _ = pause.frozen.send(Frozen { commands, daemons });
            if let Ok(stream) = pause.resume.await {
                return Ok(Some(stream));
            }
        }
        Ok(None)
    }

    fn route(&self, message: GuestMessage) -> Result<(), Violation> {
        let mut table = lock(&self.table);
        match message {
            GuestMessage::Launching { .. }
            | GuestMessage::Hello { .. }
            | GuestMessage::HelloFromPod { .. }
            | GuestMessage::Ready { .. }
            | GuestMessage::Frozen { .. }
            | GuestMessage::Failed { .. } => return Err(Violation::OutOfTurn),
            GuestMessage::Started { id } => table.command(id)?.report_start(Ok(()))?,
            GuestMessage::NotStarted { id, obstacle } => {
                table.take_command(id)?.report_start(Err(obstacle))?
            }
            GuestMessage::Output { id, stderr, bytes } => {
                table.command(id)?.output(stderr, bytes)?
            }
            GuestMessage::Traced { id, event } => {
                let explainer = self.explainer.as_deref().ok_or(Violation::OutOfTurn)?;
                lock(&table.command(id)?.attempts).add(event, explainer);
            }
            GuestMessage::InputTaken { id, count } => table.command(id)?.input_taken(count)?,
            GuestMessage::InputClosed { id } => table.command(id)?.input_closed(),
            GuestMessage::Ended { id, ending, scratch_full, input_read } => {
                self.apply_reports(&mut table);
                let filled_disk = scratch_full && !self.coverage.polls_disk;
                if ending.leftovers == Leftovers::Kept {
                    if !table.command(id)?.keeps_daemons {
                        return Err(Violation::UnrequestedDaemons);
                    }
                    table.daemons.add(id);
                }
                let command = table.take_command(id)?;
                // Nobody sees the notes of a file request.
                let note = command.has_result.then(|| table.daemons.take_note()).flatten();
                command.ended(&ending, filled_disk, input_read, note, &*self.monitor);
            }
            GuestMessage::DaemonsEnded { id } => {
                self.apply_reports(&mut table);
                if self.coverage.counts_memory_kills && self.monitor.has_new_memory_kill() {
                    let newest = table.newest_command;
                    self.end_commands(&mut table, newest, Termination::MemoryLimit);
                }
                table.daemons.remove(id)?;
            }
            GuestMessage::Tunnel { id, news } => table.tunnels.route(id, news)?,
            GuestMessage::File { id, answer } => {
                let caller = table.files.remove(&id).ok_or(Violation::UnknownFileRequest)?;
                // The caller may have stopped waiting.
                let _ = caller.send(answer);
            }
        }
        let busy = table.is_busy();
        if self.busy.send_if_modified(|was| std::mem::replace(was, busy) != busy) {
            self.activity_changed.notify_one();
        }
        Ok(())
    }

    /// Returns whether the sandbox is still there.
    pub(super) fn set_parked(&self, is_parked: bool) -> bool {
        self.is_parked.send_replace(is_parked);
        self.activity_changed.notify_one();
        self.is_open()
    }

    /// Returns when the monitor is gone, since no limit that it polls would hold any more.
    async fn follow_monitor(&self) {
        while self.monitor.wait_for_reports().await.is_ok() {
            self.apply_reports(&mut lock(&self.table));
        }
        // It also ends with the sandbox, whose last reports may still be on their way.
        timeout(Duration::from_millis(100), std::future::pending::<()>()).await;
    }

    fn apply_reports(&self, table: &mut Table) {
        for report in self.monitor.take_reports() {
            table.monitor_reports += 1;
            self.activity_changed.notify_one();
            let Some(verdict) = report.verdict else { continue };
            let termination = match verdict.limit {
                Limit::Memory => Termination::MemoryLimit,
                Limit::Tasks => Termination::TaskLimit,
                Limit::CpuTime => Termination::CpuLimit,
                Limit::Disk => Termination::DiskLimit,
                Limit::Blind => Termination::SandboxLost,
            };
            self.end_commands(table, verdict.newest, termination);
        }
    }

    /// The kernel enforces the limit by itself, but under cgroup v1 it kills one process and not all.
    async fn follow_memory_kills(&self) {
        let mut busy = self.busy.subscribe();
        while busy.wait_for(|busy| *busy).await.is_ok() {
            let pause = if *self.is_parked.borrow() { 1000 } else { 50 };
            tokio::time::sleep(Duration::from_millis(pause)).await;
            let newest = lock(&self.table).newest_command;
            if self.monitor.has_new_memory_kill() {
                self.end_commands(&mut lock(&self.table), newest, Termination::MemoryLimit);
            }
        }
    }

    /// The limits are the whole sandbox's, so passing one ends every command that was running in it.
    fn end_commands(&self, table: &mut Table, newest: u64, verdict: Termination) {
        for (id, command) in table.commands.iter_mut().filter(|(id, _)| **id <= newest) {
            command.verdict.get_or_init(|| verdict);
            self.send(HostMessage::Kill { id: *id });
        }
        for id in table.daemons.condemn(newest, verdict) {
            self.send(HostMessage::Kill { id });
        }
    }

    fn activity(&self) -> Activity {
        let table = lock(&self.table);
        Activity {
            newest_command: table.is_busy().then_some(table.newest_command),
            reports_handled: table.monitor_reports,
            is_parked: *self.is_parked.borrow(),
        }
    }

    /// The monitor learns of a command before the supervisor does, so none ever runs unwatched.
    async fn send_all(
        &self,
        mut queue: mpsc::UnboundedReceiver<HostMessage>,
        to: Box<dyn AsyncWrite + Send + Unpin>,
    ) {
        // A failure drops the writer, but does not return: the last messages are still to be read.
        let mut to = Some(to);
        let mut messages = Vec::new();
        let mut bytes = Vec::new();
        loop {
            tokio::select! {
                _ = queue.recv_many(&mut messages, 16) => {}
                () = self.activity_changed.notified(), if self.coverage.polls_limits => {}
            }
            if self.coverage.polls_limits
                && self.monitor.set_activity(self.activity()).await.is_err()
            {
                to = None;
            }
            for message in messages.drain(..) {
                if let HostMessage::Tunnel { id, order: TunnelRequest::Data { bytes } } = &message {
                    lock(&self.table).tunnels.count_sent(*id, bytes.len());
                }
                wire::frame(&message, &mut bytes);
                if message == HostMessage::Freeze {
                    write(&mut to, &mut bytes).await;
                    let pause = lock(&self.table).writer_pause.take();
                    if let Some(pause) = pause
                        && let Ok(stream) = pause.await
                    {
                        to = Some(stream);
                    }
                    wire::frame(
                        &HostMessage::Thaw { time_ns: freeze::time_ns(), copy: None },
                        &mut bytes,
                    );
                }
            }
            write(&mut to, &mut bytes).await;
        }
    }

    fn disconnect(&self) -> (Vec<RunningCommand>, Termination) {
        let mut table = lock(&self.table);
        self.apply_reports(&mut table);
        table.files.clear();
        table.reader_pause = None;
        table.tunnels = TunnelTable::default();
        let commands = table.commands.drain().map(|(_, command)| command).collect();
        (commands, *table.closed_as.get_or_insert(Termination::SandboxLost))
    }
}

impl Table {
    fn is_busy(&self) -> bool {
        !self.commands.is_empty() || !self.daemons.is_empty()
    }

    fn command(&mut self, id: u64) -> Result<&mut RunningCommand, Violation> {
        self.commands.get_mut(&id).ok_or(Violation::UnknownCommand)
    }

    fn take_command(&mut self, id: u64) -> Result<RunningCommand, Violation> {
        self.commands.remove(&id).ok_or(Violation::UnknownCommand)
    }
}

impl Drop for DisconnectOnDrop {
    fn drop(&mut self) {
        let (_, termination) = self.0.disconnect();
        if termination == Termination::SandboxLost {
            self.0.teardown.abandon();
        }
    }
}

async fn write(to: &mut Option<Box<dyn AsyncWrite + Send + Unpin>>, bytes: &mut Vec<u8>) {
    if let Some(stream) = to
        && (stream.write_all(bytes).await.is_err() || stream.flush().await.is_err())
    {
        *to = None;
    }
    bytes.clear();
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the sandbox is closed, or was lost: open a new one")
}
