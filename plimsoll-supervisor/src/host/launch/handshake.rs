//! From a started process to a sandbox that has been observed.
//!
//! A supervisor on the host's kernel gets its plan, and answers `Ready`. With a runtime, it gets the
//! runtime's plan, and answers `Launching`. The supervisor behind that runtime then says `Hello`, and
//! only once the backend has checked whose kernel that is does it get the sandbox's plan.
//!
//! The supervisor of a copy has its plan already, and says `Frozen` instead. Code has run there, so the host checks the
//! new runtime from outside, and takes the rest from the first launch.

use std::io::{self, IoSlice, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use plimsoll_core::internal::timeout;
use plimsoll_core::{Boundary, Error, ErrorKind, Result, Setting, message};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use super::builder::Launch;
use super::checkpoint::saved_sandbox;
use super::wall_builder::WallBuilder;
use super::{diagnosis, spawn_error};
use crate::channel::{FrameReader, Violation};
use crate::host::error::failed;
use crate::wire::{
    self, Entry, Failure, GuestMessage, HostMessage, Observation, PROTOCOL_VERSION, Plan, Wire,
};

/// How long a sandbox gets for each answer while it comes up.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(25);

/// A sandbox that is ready and has been observed, with the two halves of its channel.
pub(super) struct Connected {
    pub(super) boundary: Boundary,
    pub(super) observation: Observation,
    pub(super) from: FrameReader<OwnedReadHalf>,
    pub(super) to: OwnedWriteHalf,
}

impl Launch {
    /// Lets the supervisor build the view, while the host prepares the wall. It blocks.
    ///
    /// Call it once all of the plan but its wall is final.
    pub fn send_view(&mut self) -> Result<()> {
        self.plan.wall_follows = true;
        // A failure is injected by a count of steps, which only one end can keep at a time.
        if self.plan.fail_in.is_some() {
            return Ok(());
        }
        self.has_sent_view = true;
        self.step("send the view to the supervisor", |launch| {
            launch.transmit(&framed(&launch.plan)?, &[]).map(drop)
        })
    }

    /// Sends what is left of the first plan, with its descriptors. It blocks.
    pub(super) fn send_plan(&mut self) -> Result<UnixStream> {
        self.step("send the plan to the supervisor", |launch| {
            let join_files = std::mem::take(&mut launch.join_files);
            let ruleset = launch.ruleset.take();
            let mut fds: Vec<_> = join_files.iter().map(AsRawFd::as_raw_fd).collect();
            fds.extend(ruleset.as_ref().map(AsRawFd::as_raw_fd));
            let orders = launch.orders.take();
            fds.extend(orders.as_ref().map(AsRawFd::as_raw_fd));

            fds.extend(launch.python_file.as_ref().map(AsRawFd::as_raw_fd));
            let fail_in = launch.plan.fail_in;
            let first = launch.runtime_plan.as_mut().unwrap_or(&mut launch.plan);
            first.wall.cgroups = join_files.len() as u32;
            first.fail_in = fail_in;
            let mut bytes = if launch.has_sent_view { Vec::new() } else { framed(first)? };
            if first.wall_follows {
                bytes.extend(framed(&first.wall)?);
            }
            let channel = launch.transmit(&bytes, &fds)?;
            channel.set_nonblocking(true).map(|()| channel)
        })
    }

    fn transmit(&self, bytes: &[u8], fds: &[RawFd]) -> io::Result<UnixStream> {
        let parts = self.resources.parts();
        let mut channel = parts.runtime.as_ref().ok_or(io::ErrorKind::NotConnected)?.channel();
        channel.set_write_timeout(Some(HANDSHAKE_TIMEOUT))?;
        let rights = [ControlMessage::ScmRights(fds)];
        let pieces = [IoSlice::new(bytes)];
        let rights = &rights[..fds.len().min(1)];
        // If the supervisor is gone, reading finds that out, and its backend can say why.
        if let Ok(count) =
            sendmsg::<()>(channel.as_raw_fd(), &pieces, rights, MsgFlags::MSG_NOSIGNAL, None)
        {
            channel.write_all(&bytes[count..])?;
        }
        channel.try_clone()
    }

    pub(super) async fn handshake(
        &mut self,
        wall: &mut impl WallBuilder,
        channel: UnixStream,
    ) -> Result<Connected> {
        let channel = tokio::net::UnixStream::from_std(channel);
        let (from, mut to) =
            channel.map_err(|cause| failed("listen to the sandbox", cause))?.into_split();
        let mut from = FrameReader::new(from);
        // Whether the supervisor at the other end has the sandbox's own plan, and not a runtime's.
        let mut has_plan = self.runtime_plan.is_none();
        let mut has_launched = false;
        let inherited = saved_sandbox(&self.admitted).map(|saved| saved.observation.clone());
        // What arrived while the backend was connecting.
        let mut early = None;
        let violation = loop {
            let next =
                async { if let Some(read) = early.take() { read } else { from.next().await } };
            let message = match timeout(HANDSHAKE_TIMEOUT, next).await {
                Some(Ok(Some(message))) => message,
                Some(Ok(None)) => return Err(self.not_ready(wall, ended_early())),
                Some(Err(violation)) => break violation,
                None => return Err(self.not_ready(wall, "did not come up in time")),
            };
            match message {
                GuestMessage::Launching { fail_in } if !has_plan && !has_launched => {
                    self.plan.fail_in = fail_in;
                    has_launched = true;
                    tokio::select! {
                        biased;
                        connected = wall.connect(self) => if let Some(channel) = connected? {
                            // The first channel stays open, since the runtime ends with it.
                            let (new_from, new_to) = channel.into_split();
                            std::mem::replace(&mut to, new_to).forget();
                            from = FrameReader::new(new_from);
                        } else if inherited.is_some() {
                            // If the runtime is gone, reading finds that out.
                            let _ = to.write_all(&framed(&HostMessage::Freeze).unwrap_or_default()).await;
                        },
                        read = from.next() => early = Some(read),
                    }
                }
                GuestMessage::Frozen { .. } if has_launched => {
                    let Some(observation) = inherited else { break Violation::OutOfTurn };
                    wall.check_kernel(self, &observation.kernel)?;
                    self.monitor.start()?;
                    return Ok(Connected {
                        boundary: wall.observe(self, &observation)?,
                        observation,
                        from,
                        to,
                    });
                }
                GuestMessage::Hello { kernel } if !has_plan && inherited.is_none() => {
                    wall.check_kernel(self, &kernel)?;
                    has_plan = true;
                    let sent = async { to.write_all(&framed(&self.plan)?).await };
                    let sent = tokio::time::timeout(HANDSHAKE_TIMEOUT, sent)
                        .await
                        .map_err(io::Error::from);
                    sent.flatten().map_err(|cause| failed("send the sandbox's plan", cause))?;
                }
                GuestMessage::Ready { sight: observation } if has_plan => {
                    self.monitor.start()?;
                    return Ok(Connected {
                        boundary: wall.observe(self, &observation)?,
                        observation,
                        from,
                        to,
                    });
                }
                GuestMessage::Failed { failure } => {
                    let plan = if has_plan { Some(&self.plan) } else { self.runtime_plan.as_ref() };
                    return Err(self.setup_failed(plan, &failure));
                }
                _ => break Violation::OutOfTurn,
            }
        };
        violation.trace();
        match violation {
            Violation::OtherVersion(theirs) => Err(other_version(theirs)),
            _ => Err(self.not_ready(wall, ended_early())),
        }
    }

    /// The error for a step of `plan` that the supervisor could not carry out.
    fn setup_failed(&self, plan: Option<&Plan>, failure: &Failure) -> Error {
        let view = plan.and_then(|plan| plan.view.as_ref());
        if view.is_some_and(|view| view.entry == Entry::Isolated)
            && let Some(refusal) = diagnosis::unavailable(failure)
        {
            self.host.remember(&refusal);
            return refusal;
        }
        spawn_error::failed(failure)
    }

    /// The error for a sandbox that gave no answer. `what` is worded to follow "the sandbox".
    fn not_ready(&self, wall: &impl WallBuilder, what: &str) -> Error {
        let counters = self.monitor.counters.as_ref();
        if counters.and_then(|counters| counters.memory_kills()) > Some(0) {
            return Error::invalid_setting(message![
                "the sandbox cannot start in so little memory: raise ",
                Setting::MEMORY
            ]);
        }
        wall.explain(Error::new(ErrorKind::SetupFailed, format!("the sandbox {what}")))
    }
}

/// A supervisor that cannot decode its plan exits without a word, so this names the likely cause.
fn ended_early() -> &'static str {
    match option_env!("PLIMSOLL_SUPERVISOR_BUILD") {
        None => "ended before it was ready",
        Some(_) => {
            "ended before it was ready, as it does if PLIMSOLL_SUPERVISOR_BUILD named a supervisor from \
             another version of Plimsoll"
        }
    }
}

pub(in crate::host) fn other_version(theirs: u32) -> Error {
    let message = format!(
        "the supervisor speaks version {theirs} of the protocol, and this library speaks version \
         {PROTOCOL_VERSION}: build both from the same sources, or build without PLIMSOLL_SUPERVISOR_BUILD"
    );
    Error::new(ErrorKind::SetupFailed, message)
}

fn framed(plan: &impl Wire) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    wire::frame(plan, &mut bytes);
    match bytes.len() <= wire::MAX_PLAN_BYTES {
        true => Ok(bytes),
        false => Err(io::Error::other("there are too many grants: grant their parent folder")),
    }
}
