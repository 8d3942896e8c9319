//! The one task of a sandbox: it sends orders, routes reports, and acts on the monitor's verdicts.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use plimsoll_core::internal::{lock, timeout};
use plimsoll_core::{Error, ErrorKind, Result, Termination};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::command::Line;
use super::tunnel::{Arrival, Exchange};
use super::{Incoming, MonitorLink};
use crate::meter::Meter;
use crate::remains::Remains;
use crate::wire::{
    self, FileAction, FileAnswer, GuestMessage, HostMessage, Limit, PolledLimits, TunnelRequest,
};
use crate::writers::Writers;

/// What a launch leaves on the host, besides the channel.
#[derive(Default)]
pub(crate) struct HostSide {
    pub(crate) meter: Meter,
    pub(crate) monitor: Option<MonitorLink>,
    pub(crate) writers: Writers,
    pub(crate) remains: Remains,
}

pub(super) struct Switchboard {
    /// Windows and one-at-a-time requests bound what waits here.
    orders: mpsc::UnboundedSender<HostMessage>,
    table: Mutex<Table>,
    busy: watch::Sender<bool>,
    /// In a pool only preloaded modules can be running, so polls are rare.
    is_parked: watch::Sender<bool>,
    /// The sandbox has been removed.
    pub(super) removed: Notify,
    pub(super) meter: Meter,
    /// Only if a limit is polled.
    monitor: Option<MonitorLink>,
    /// The monitor may need to be told something.
    monitor_news: Notify,
    pub(super) writers: Writers,
    pub(super) remains: Remains,
}

#[derive(Default)]
struct Table {
    last_id: u64,
    newest_command: u64,
    monitor_reports: u64,
    commands: HashMap<u64, Line>,
    files: HashMap<u64, oneshot::Sender<FileAnswer>>,
    tunnels: Exchange,
    /// How commands end once the channel has, or is about to.
    over: Option<Termination>,
}

/// Hangs up on every waiting caller, also if the executor drops the task.
struct Operator(Arc<Switchboard>);

impl Switchboard {
    pub(super) fn start(
        mut from: Incoming,
        to: OwnedWriteHalf,
        HostSide { meter, monitor, writers, remains }: HostSide,
        arrivals: Option<mpsc::Sender<Arrival>>,
    ) -> Arc<Switchboard> {
        let (orders, queue) = mpsc::unbounded_channel();
        let (table, busy, is_parked, removed, monitor_news) = Default::default();
        let board = Arc::new(Switchboard {
            orders,
            table,
            busy,
            is_parked,
            removed,
            meter,
            monitor,
            monitor_news,
            writers,
            remains,
        });
        lock(&board.table).tunnels.arrivals = arrivals;
        let operator = Operator(board.clone());
        tokio::spawn(async move {
            let board = &operator.0;
            let route_all =
                async { while from.next().await.and_then(|r| board.route(r)).is_some() {} };
            // The last reports get a moment. A process that could not be killed must not hold a caller.
            let outstay = async {
                board.removed.notified().await;
                tokio::time::sleep(Duration::from_secs(1)).await;
            };
            tokio::select! {
                () = route_all => {}
                () = outstay => {}
                () = board.send_all(queue, to) => {}
                () = board.follow_monitor(), if board.monitor.is_some() => {}
                () = board.follow_memory_kills(), if board.meter.counters.is_some() => {}
            }
            // The cgroup is read before it is removed. Callers hear only when all is gone.
            let (lines, termination) = board.disconnect();
            let ends: Vec<_> = lines.into_iter().map(|l| l.cut(termination, board)).collect();
            if !ends.is_empty() || termination == Termination::SandboxLost {
                // A failure is kept, for whoever closes the session.
                let _ = board.remains.remove().await;
            }
            ends.into_iter().for_each(|tell| tell());
        });
        board
    }

    pub(super) fn send(&self, order: HostMessage) {
        // If the task is gone, the caller learns it from the answer that never comes.
        let _ = self.orders.send(order);
    }

    /// Commands that are still running when the channel ends were cancelled, and not lost.
    pub(super) fn expect_end(&self) {
        lock(&self.table).over.get_or_insert(Termination::Cancelled);
    }

    pub(super) fn connect(&self, mut line: Line) -> Result<u64> {
        let (mut table, id) = self.next_id()?;
        if !table.commands.is_empty() {
            table.commands.values_mut().chain([&mut line]).for_each(|line| line.mark.cpu = None);
        }
        table.commands.insert(id, line);
        table.newest_command = id;
        self.busy.send_replace(true);
        Ok(id)
    }

    pub(super) async fn ask(&self, order: impl FnOnce(u64) -> HostMessage) -> Result<FileAnswer> {
        let (tell, answer) = oneshot::channel();
        {
            let (mut table, id) = self.next_id()?;
            table.files.insert(id, tell);
            self.send(order(id));
        }
        // A supervisor answers at once. One that the code has got at must not hold the caller.
        let answer = timeout(Duration::from_secs(30), answer).await;
        if answer.is_none() {
            self.remains.abandon();
        }
        answer.and_then(|answer| answer.ok()).ok_or_else(closed)
    }

    /// A request on the scratch space as a whole.
    pub(super) async fn ask_scratch(&self, action: FileAction) -> Result<FileAnswer> {
        self.ask(|id| HostMessage::File { id, name: Default::default(), action }).await
    }

    /// The limit that this command is being killed for, if any.
    pub(super) fn verdict_on(&self, id: u64) -> Option<Termination> {
        let mut table = lock(&self.table);
        self.hear_monitor(&mut table);
        table.commands.get(&id)?.verdict
    }

    pub(super) fn open_tunnel(&self) -> Option<Arrival> {
        lock(&self.table).tunnels.open_from_host()
    }

    pub(super) fn close_tunnel(&self, id: u64) {
        lock(&self.table).tunnels.close(id);
        self.send(HostMessage::Tunnel { id, order: TunnelRequest::Close });
    }

    fn next_id(&self) -> Result<(MutexGuard<'_, Table>, u64)> {
        let mut table = lock(&self.table);
        table.last_id += 1;
        let id = table.last_id;
        if table.over.is_some() { Err(closed().nothing_ran()) } else { Ok((table, id)) }
    }

    /// `None` for a report that an honest supervisor never sends, which ends the sandbox.
    fn route(&self, report: GuestMessage) -> Option<()> {
        let mut table = lock(&self.table);
        match report {
            GuestMessage::Launching { .. }
            | GuestMessage::Hello { .. }
            | GuestMessage::Ready { .. }
            | GuestMessage::Failed { .. } => return None,
            GuestMessage::Started { id } => table.commands.get_mut(&id)?.started()?,
            GuestMessage::Output { id, stderr, bytes } => {
                table.commands.get(&id)?.output(stderr, bytes)?
            }
            GuestMessage::InputTaken { id, count } => {
                table.commands.get(&id)?.input_taken(count)?
            }
            GuestMessage::InputClosed { id } => table.commands.get(&id)?.input_closed(),
            GuestMessage::NotStarted { id, obstacle } => {
                table.commands.remove(&id)?.refused(obstacle)?
            }
            GuestMessage::Ended { id, ending, scratch_full, input_read } => {
                self.hear_monitor(&mut table);
                table.commands.remove(&id)?.ended(&ending, scratch_full, input_read, self);
            }
            GuestMessage::Tunnel { id, news } => table.tunnels.route(id, news)?,
            GuestMessage::File { id, answer } => drop(table.files.remove(&id)?.send(answer)),
        }
        let busy = !table.commands.is_empty();
        if self.busy.send_if_modified(|was| std::mem::replace(was, busy) != busy) {
            self.monitor_news.notify_one();
        }
        Some(())
    }

    /// Returns whether the sandbox is still there.
    pub(super) fn set_parked(&self, is_parked: bool) -> bool {
        self.is_parked.send_replace(is_parked);
        self.monitor_news.notify_one();
        lock(&self.table).over.is_none()
    }

    /// Returns when the monitor is gone, since no limit that it polls would hold any more.
    async fn follow_monitor(&self) {
        while let Some(monitor) = &self.monitor
            && monitor.wait().await.is_ok()
        {
            self.hear_monitor(&mut lock(&self.table));
        }
        // It also ends with the sandbox, whose last reports may still be on their way.
        timeout(Duration::from_millis(100), std::future::pending::<()>()).await;
    }

    fn hear_monitor(&self, table: &mut Table) {
        for report in self.monitor.iter().flat_map(MonitorLink::take_reports) {
            table.monitor_reports += 1;
            self.monitor_news.notify_one();
            self.meter.note_peak(report.peak_memory);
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
            if self.meter.has_new_memory_kill() {
                self.end_commands(&mut lock(&self.table), newest, Termination::MemoryLimit);
            }
        }
    }

    /// The limits are the whole sandbox's, so passing one ends every command that was running in it.
    fn end_commands(&self, table: &mut Table, newest: u64, verdict: Termination) {
        for (id, line) in table.commands.iter_mut().filter(|(id, _)| **id <= newest) {
            line.verdict.get_or_insert(verdict);
            self.send(HostMessage::Kill { id: *id });
        }
    }

    fn polled_limits(&self) -> PolledLimits {
        let table = lock(&self.table);
        PolledLimits {
            newest: (!table.commands.is_empty()).then_some(table.newest_command),
            heard: table.monitor_reports,
            pause_ms: if *self.is_parked.borrow() { 1000 } else { 10 },
            ..self.meter.polled_limits()
        }
    }

    /// The monitor hears of a command before the supervisor does, so none ever runs unwatched.
    async fn send_all(&self, mut queue: mpsc::UnboundedReceiver<HostMessage>, to: OwnedWriteHalf) {
        let (mut orders, mut bytes, mut to) = (Vec::new(), Vec::new(), Some(to));
        let mut told = PolledLimits::default();
        loop {
            tokio::select! {
                _ = queue.recv_many(&mut orders, 16) => {}
                () = self.monitor_news.notified(), if self.monitor.is_some() => {}
            }
            if let Some(monitor) = &self.monitor {
                let limits = self.polled_limits();
                if limits != told && monitor.send(&limits).await.is_err() {
                    to = None;
                }
                told = limits;
            }
            orders.drain(..).for_each(|order| wire::frame(&order, &mut bytes));
            // After a failure, the last reports are still to be read.
            if let Some(socket) = &mut to
                && socket.write_all(&bytes).await.is_err()
            {
                to = None;
            }
            bytes.clear();
        }
    }

    fn disconnect(&self) -> (Vec<Line>, Termination) {
        let mut table = lock(&self.table);
        self.hear_monitor(&mut table);
        table.files.clear();
        table.tunnels = Exchange::default();
        let lines = table.commands.drain().map(|(_, line)| line).collect();
        (lines, *table.over.get_or_insert(Termination::SandboxLost))
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        if self.0.disconnect().1 == Termination::SandboxLost {
            self.0.remains.abandon();
        }
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the sandbox is closed, or was lost: open a new one")
}
