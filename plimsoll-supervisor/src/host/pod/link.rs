//! Splits a pod's one stream into the channel and the monitor's messages, and notices when it is lost.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use plimsoll_core::Result;
use plimsoll_core::backend::async_trait;
use plimsoll_core::internal::{lock, timeout};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf};
use tokio::sync::{Notify, OnceCell, mpsc, watch};

use crate::channel::{Teardown, Violation};
use crate::wire::{self, CHUNK, FromPod, HEADER, HEARTBEAT, MonitorReport, PolledLimits, ToPod};

/// A pod is lost after this many heartbeats have not come. They are counted, since the caller itself may be stopped.
const MAX_MISSED_HEARTBEATS: u32 = 12;
/// How long a pod gets to end by itself, before it is deleted all the same.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// The relay's standard streams, in pieces of any size.
#[derive(Debug)]
pub struct PodStream {
    /// Its output.
    pub incoming: mpsc::Receiver<Vec<u8>>,
    /// Its input.
    pub outgoing: mpsc::Sender<Vec<u8>>,
}

/// What the API server can do for a sandbox.
#[async_trait]
pub trait Pod: Send + Sync {
    /// Finds out, within a deadline, why the stream has ended or has gone silent.
    async fn find_loss(&self, is_silent: bool) -> Loss;

    /// Returns once the pod is deleted.
    async fn delete(&self) -> Result<()>;

    /// Deletes it in the background, if that has not been done.
    fn abandon(&self);
}

/// Why a pod's stream ended.
#[derive(Debug)]
pub struct Loss {
    /// The kernel killed the container at its memory limit.
    pub is_out_of_memory: bool,
    /// For people.
    pub cause: String,
}

pub(super) struct Link {
    pub(super) limits: watch::Sender<PolledLimits>,
    pub(super) reports: Mutex<Vec<MonitorReport>>,
    pub(super) has_reports: Notify,
    pub(super) memory_kills: AtomicU64,
    pub(super) peak_memory: AtomicU64,
    /// It is set before the channel ends, unless the host has closed the pod.
    pub(super) loss: OnceLock<Loss>,
    pod: Box<dyn Pod>,
    is_closing: watch::Sender<bool>,
    has_ended: watch::Sender<bool>,
    is_silent: AtomicBool,
    removed: OnceCell<Result<()>>,
}

/// Dropping it ends the pod.
pub(super) struct LinkOwner(pub(super) Arc<Link>);

impl LinkOwner {
    /// Also returns the channel.
    pub(super) fn start(stream: PodStream, pod: Box<dyn Pod>) -> (LinkOwner, DuplexStream) {
        let link = Arc::new(Link {
            limits: Default::default(),
            reports: Mutex::default(),
            has_reports: Notify::new(),
            memory_kills: 0.into(),
            peak_memory: 0.into(),
            loss: OnceLock::new(),
            pod,
            is_closing: Default::default(),
            has_ended: Default::default(),
            is_silent: false.into(),
            removed: OnceCell::new(),
        });
        let (near, far) = tokio::io::duplex(CHUNK);
        tokio::spawn(link.clone().run(stream, far));
        (LinkOwner(link), near)
    }
}

impl Link {
    pub(super) fn is_open(&self) -> bool {
        !*self.has_ended.borrow()
    }

    async fn run(self: Arc<Link>, stream: PodStream, channel: DuplexStream) {
        let (mut from_host, mut to_host) = tokio::io::split(channel);
        // A failure to send does not end it: the last messages are still to be read.
        let send = async {
            self.send_all(&mut from_host, &stream.outgoing).await;
            std::future::pending().await
        };
        tokio::select! {
            received = self.receive_all(stream.incoming, &mut to_host) => {
                received.unwrap_or_else(Violation::trace);
            }
            () = send => {}
        }
        drop(stream.outgoing);
        self.has_ended.send_replace(true);
        let mut is_closing = self.is_closing.subscribe();
        tokio::select! {
            biased;
            _ = is_closing.wait_for(|is_closing| *is_closing) => {}
            loss = self.pod.find_loss(self.is_silent.load(Relaxed)) => {
                tracing::warn!(reason = ?loss.cause, "lost a pod");
                self.loss.get_or_init(|| loss);
            }
        }
    }

    async fn send_all(&self, channel: &mut ReadHalf<DuplexStream>, to: &mpsc::Sender<Vec<u8>>) {
        let (mut limits, mut is_closing) = (self.limits.subscribe(), self.is_closing.subscribe());
        let mut heartbeat = tokio::time::interval(HEARTBEAT);
        heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut piece = Vec::with_capacity(CHUNK);
        loop {
            let mut out = Vec::new();
            piece.clear();
            let is_last = tokio::select! {
                read = channel.read_buf(&mut piece) => !matches!(read, Ok(1..)),
                _ = is_closing.wait_for(|is_closing| *is_closing) => true,
                _ = limits.changed() => { limits.mark_changed(); false }
                _ = heartbeat.tick() => { limits.mark_changed(); false }
            };
            // They go first, so that the monitor learns of a command before the supervisor does.
            if limits.has_changed().unwrap_or(false) {
                wire::frame(
                    &ToPod::Limits { limits: limits.borrow_and_update().clone() },
                    &mut out,
                );
            }
            if is_last {
                wire::frame(&ToPod::Close, &mut out);
            } else if !piece.is_empty() {
                wire::frame(&ToPod::Channel { bytes: piece.clone() }, &mut out);
            }
            if to.send(out).await.is_err() || is_last {
                return;
            }
        }
    }

    async fn receive_all(
        &self,
        mut from: mpsc::Receiver<Vec<u8>>,
        channel: &mut WriteHalf<DuplexStream>,
    ) -> Result<(), Violation> {
        let (mut inbox, mut missed) = (Vec::new(), 0);
        while missed < MAX_MISSED_HEARTBEATS {
            match timeout(HEARTBEAT, from.recv()).await {
                None => missed += 1,
                Some(None) => return Ok(()),
                Some(Some(piece)) => {
                    missed = 0;
                    inbox.extend(piece);
                }
            }
            let mut rest = &inbox[..];
            while let Some((header, after)) = rest.split_first_chunk::<HEADER>() {
                let length = wire::frame_length(*header).ok_or(Violation::FrameTooLong)?;
                let Some((body, after)) = after.split_at_checked(length) else { break };
                self.route(wire::parse(body).ok_or(Violation::MalformedFrame)?, channel).await;
                rest = after;
            }
            inbox.drain(..inbox.len() - rest.len());
        }
        self.is_silent.store(true, Relaxed);
        Ok(())
    }

    async fn route(&self, message: FromPod, channel: &mut WriteHalf<DuplexStream>) {
        match message {
            // Once the channel is gone, only the stream's end is of interest.
            FromPod::Channel { bytes } => drop(channel.write_all(&bytes).await),
            FromPod::Report { report } => {
                lock(&self.reports).push(report);
                self.has_reports.notify_one();
            }
            FromPod::Memory { kills, peak } => {
                self.memory_kills.fetch_max(kills, Relaxed);
                self.peak_memory.fetch_max(peak, Relaxed);
            }
        }
    }
}

#[async_trait]
impl Teardown for LinkOwner {
    async fn remove(&self) -> Result<()> {
        let Link { is_closing, has_ended, pod, removed, .. } = &*self.0;
        is_closing.send_replace(true);
        let remove = async || {
            let mut has_ended = has_ended.subscribe();
            timeout(CLOSE_TIMEOUT, async { has_ended.wait_for(|ended| *ended).await.is_ok() })
                .await;
            pod.delete().await.inspect_err(|_| pod.abandon())
        };
        removed.get_or_init(remove).await.clone()
    }

    fn abandon(&self) {
        self.0.is_closing.send_replace(true);
        self.0.pod.abandon();
    }
}

impl Drop for LinkOwner {
    fn drop(&mut self) {
        self.abandon();
    }
}
