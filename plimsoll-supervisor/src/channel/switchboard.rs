//! The one task of a sandbox: it sends orders, routes reports, and polls the limits.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use plimsoll_core::internal::lock;
use plimsoll_core::{Error, ErrorKind, Result, Termination};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::Incoming;
use super::command::Line;
use super::tunnel::{Arrival, Exchange};
use crate::meter::Meter;
use crate::remains::Remains;
use crate::wire::{self, FileAnswer, Order, Report, TunnelOrder};

pub(super) struct Switchboard {
    /// Windows and one-at-a-time requests bound what waits here.
    orders: mpsc::UnboundedSender<Order>,
    table: Mutex<Table>,
    busy: watch::Sender<bool>,
    /// In a pool only preloaded modules can be running, so polls are rare.
    is_parked: watch::Sender<bool>,
    /// The sandbox has been removed.
    pub(super) removed: Notify,
    pub(super) meter: Meter,
    pub(super) remains: Remains,
}

#[derive(Default)]
struct Table {
    last_id: u64,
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
        meter: Meter,
        remains: Remains,
        arrivals: Option<mpsc::Sender<Arrival>>,
    ) -> Arc<Switchboard> {
        let (orders, queue) = mpsc::unbounded_channel();
        let (table, busy, is_parked, removed) = Default::default();
        let board =
            Arc::new(Switchboard { orders, table, busy, is_parked, removed, meter, remains });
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
            let pause = Duration::from_millis(if board.meter.is_urgent() { 10 } else { 50 });
            tokio::select! {
                () = route_all => {}
                () = outstay => {}
                () = send_all(queue, to) => {}
                () = board.poll(pause, Meter::check_processes) => {}
                () = board.poll(pause.min(Duration::from_millis(20)), Meter::check_disk),
                    if board.meter.scratch.is_some() => {}
            }
            // The cgroup is read before it is removed. Callers hear only when all is gone.
            let (lines, termination) = board.disconnect();
            let ends: Vec<_> =
                lines.into_iter().map(|l| l.cut(termination, &board.meter)).collect();
            if !ends.is_empty() || termination == Termination::SandboxLost {
                // Whoever closes the session cannot be told of a failure, and the next sweep retries.
                let _ = board.remains.remove().await;
            }
            ends.into_iter().for_each(|tell| tell());
        });
        board
    }

    pub(super) fn send(&self, order: Order) {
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
        self.busy.send_replace(true);
        Ok(id)
    }

    pub(super) async fn ask(&self, order: impl FnOnce(u64) -> Order) -> Result<FileAnswer> {
        let (tell, answer) = oneshot::channel();
        {
            let (mut table, id) = self.next_id()?;
            table.files.insert(id, tell);
            self.send(order(id));
        }
        // A supervisor answers at once. One that the code has got at must not hold the caller.
        let answer = tokio::time::timeout(Duration::from_secs(30), answer).await;
        if answer.is_err() {
            self.remains.abandon();
        }
        answer.ok().and_then(|answer| answer.ok()).ok_or_else(closed)
    }

    pub(super) fn close_tunnel(&self, id: u64) {
        lock(&self.table).tunnels.close(id);
        self.send(Order::Tunnel { id, order: TunnelOrder::Close });
    }

    fn next_id(&self) -> Result<(MutexGuard<'_, Table>, u64)> {
        let mut table = lock(&self.table);
        table.last_id += 1;
        let id = table.last_id;
        if table.over.is_some() { Err(closed().nothing_ran()) } else { Ok((table, id)) }
    }

    /// `None` for a report that an honest supervisor never sends, which ends the sandbox.
    fn route(&self, report: Report) -> Option<()> {
        let mut table = lock(&self.table);
        match report {
            Report::Launching { .. }
            | Report::Hello { .. }
            | Report::Ready { .. }
            | Report::Failed { .. } => return None,
            Report::Started { id } => table.commands.get_mut(&id)?.started()?,
            Report::Output { id, stderr, bytes } => {
                table.commands.get(&id)?.output(stderr, bytes)?
            }
            Report::InputTaken { id, count } => table.commands.get(&id)?.input_taken(count)?,
            Report::InputClosed { id } => table.commands.get(&id)?.input_closed(),
            Report::NotStarted { id, obstacle } => table.commands.remove(&id)?.refused(obstacle)?,
            Report::Ended { id, ending, scratch_full } => {
                table.commands.remove(&id)?.ended(&ending, scratch_full, &self.meter);
            }
            Report::Tunnel { id, news } => table.tunnels.route(id, news)?,
            Report::File { id, answer } => drop(table.files.remove(&id)?.send(answer)),
        }
        let busy = !table.commands.is_empty();
        self.busy.send_if_modified(|was| std::mem::replace(was, busy) != busy);
        Some(())
    }

    /// Returns whether the sandbox is still there.
    pub(super) fn set_parked(&self, is_parked: bool) -> bool {
        self.is_parked.send_replace(is_parked);
        lock(&self.table).over.is_none()
    }

    /// The limits are the whole sandbox's, so passing one ends every command in it.
    async fn poll(self: &Arc<Self>, least: Duration, check: fn(&Meter) -> Option<Termination>) {
        let (mut busy, mut pause) = (self.busy.subscribe(), least);
        while busy.wait_for(|busy| *busy).await.is_ok() {
            let mut parked = self.is_parked.subscribe();
            let _ = tokio::time::timeout(Duration::from_secs(1), async {
                parked.wait_for(|is| !*is).await.is_ok()
            })
            .await;
            tokio::time::sleep(pause).await;
            let (board, suspects) = (self.clone(), lock(&self.table).last_id);
            let polled = tokio::task::spawn_blocking(move || {
                let began = Instant::now();
                (check(&board.meter), began.elapsed())
            });
            let Ok((verdict, cost)) = polled.await else { return };
            // Polling gets about a fifth of one CPU at the most.
            pause = (cost * 4).clamp(least, Duration::from_secs(1));
            if let Some(verdict) = verdict {
                let mut table = lock(&self.table);
                for (id, line) in table.commands.iter_mut().filter(|(id, _)| **id <= suspects) {
                    line.verdict.get_or_insert(verdict);
                    self.send(Order::Kill { id: *id });
                }
            }
        }
    }

    fn disconnect(&self) -> (Vec<Line>, Termination) {
        let mut table = lock(&self.table);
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

async fn send_all(mut queue: mpsc::UnboundedReceiver<Order>, to: OwnedWriteHalf) {
    let (mut orders, mut bytes, mut to) = (Vec::new(), Vec::new(), Some(to));
    while queue.recv_many(&mut orders, 16).await > 0 {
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

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the sandbox is closed, or was lost: open a new one")
}
