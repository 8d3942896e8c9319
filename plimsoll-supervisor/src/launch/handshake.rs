//! From a started process to a sandbox that has been observed.
//!
//! A supervisor on the host's kernel gets its plan, and answers `Ready`. With a runtime, it gets the
//! runtime's plan, and answers `Launching`. The supervisor behind that runtime then says `Hello`, and
//! only once the backend has checked whose kernel that is does it get the sandbox's plan.

use std::io::{self, IoSlice, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use plimsoll_core::internal::timeout;
use plimsoll_core::{Boundary, Error, ErrorKind, Result};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedWriteHalf;

use super::{Launch, Raise, failed};
use crate::channel::Incoming;
use crate::wire::{self, Entry, GuestMessage, Wire};
use crate::{diagnosis, obstacle};

/// How long a sandbox gets for each answer while it comes up.
const PATIENCE: Duration = Duration::from_secs(25);

impl Launch {
    /// Lets the supervisor build the view, while the host sees to the wall. It blocks.
    ///
    /// Call it once all of the plan but its wall is settled.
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
            let (entrances, ruleset) =
                (std::mem::take(&mut launch.entrances), launch.ruleset.take());
            let mut fds: Vec<_> = entrances.iter().map(AsRawFd::as_raw_fd).collect();
            fds.extend(ruleset.as_ref().map(AsRawFd::as_raw_fd));

            let fail_in = launch.plan.fail_in;
            let first = launch.runtime_plan.as_mut().unwrap_or(&mut launch.plan);
            (first.wall.cgroups, first.fail_in) = (entrances.len() as u32, fail_in);
            let mut bytes = if launch.has_sent_view { Vec::new() } else { framed(first)? };
            if first.wall_follows {
                bytes.extend(framed(&first.wall)?);
            }
            let channel = launch.transmit(&bytes, &fds)?;
            channel.set_nonblocking(true).map(|()| channel)
        })
    }

    fn transmit(&self, bytes: &[u8], fds: &[RawFd]) -> io::Result<UnixStream> {
        let parts = self.remains.parts();
        let mut channel = parts.runtime.as_ref().ok_or(io::ErrorKind::NotConnected)?.channel();
        channel.set_write_timeout(Some(PATIENCE))?;
        let rights = [ControlMessage::ScmRights(fds)];
        let (pieces, rights) = ([IoSlice::new(bytes)], &rights[..fds.len().min(1)]);
        // If the supervisor is gone, reading finds that out, and its backend can say why.
        if let Ok(count) =
            sendmsg::<()>(channel.as_raw_fd(), &pieces, rights, MsgFlags::MSG_NOSIGNAL, None)
        {
            channel.write_all(&bytes[count..])?;
        }
        channel.try_clone()
    }

    pub(super) async fn shake_hands(
        &mut self,
        wall: &mut impl Raise,
        channel: UnixStream,
    ) -> Result<(Boundary, Incoming, OwnedWriteHalf)> {
        let channel = tokio::net::UnixStream::from_std(channel);
        let (from, mut to) =
            channel.map_err(|cause| failed("listen to the sandbox", cause))?.into_split();
        let (mut from, mut greeted) = (Incoming::new(from), self.runtime_plan.is_none());
        let (mut early, mut has_launched) = (None, false);
        loop {
            let next =
                async { if let Some(report) = early.take() { report } else { from.next().await } };
            let what = match timeout(PATIENCE, next).await.ok_or(()) {
                Ok(Some(GuestMessage::Launching { fail_in })) if !greeted && !has_launched => {
                    (self.plan.fail_in, has_launched) = (fail_in, true);
                    tokio::select! {
                        biased;
                        connected = wall.connect(self) => if let Some(channel) = connected? {
                            // The first channel stays open, since the runtime ends with it.
                            let (new_from, new_to) = channel.into_split();
                            std::mem::replace(&mut to, new_to).forget();
                            from = Incoming::new(new_from);
                        },
                        report = from.next() => early = Some(report),
                    }
                    continue;
                }
                Ok(Some(GuestMessage::Hello { kernel })) if !greeted => {
                    wall.greet(self, &kernel)?;
                    greeted = true;
                    let sent = async { to.write_all(&framed(&self.plan)?).await };
                    let sent = tokio::time::timeout(PATIENCE, sent).await.map_err(io::Error::from);
                    sent.flatten().map_err(|cause| failed("send the sandbox's plan", cause))?;
                    continue;
                }
                Ok(Some(GuestMessage::Ready { sight })) if greeted => {
                    self.meter.start()?;
                    return Ok((wall.observe(self, &sight)?, from, to));
                }
                Ok(Some(GuestMessage::Failed { failure })) => {
                    let planned =
                        if greeted { Some(&self.plan) } else { self.runtime_plan.as_ref() };
                    let entry = planned.and_then(|plan| Some(plan.view.as_ref()?.entry));
                    let refusal =
                        diagnosis::unavailable(&failure).filter(|_| entry == Some(Entry::Isolated));
                    refusal.iter().for_each(|refusal| self.host.remember(refusal));
                    return Err(refusal.unwrap_or_else(|| obstacle::failed(&failure)));
                }
                Ok(_) => "ended before it was ready",
                Err(_) => "did not come up in time",
            };
            let counters = self.meter.counters.as_ref();
            if counters.and_then(|counters| counters.memory_kills()) > Some(0) {
                return Err(Error::invalid(
                    "the sandbox cannot start in so little memory: raise --memory",
                ));
            }
            return Err(
                wall.explain(Error::new(ErrorKind::SetupFailed, format!("the sandbox {what}")))
            );
        }
    }
}

fn framed(plan: &impl Wire) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    wire::frame(plan, &mut bytes);
    match bytes.len() <= wire::MAX_PLAN_BYTES {
        true => Ok(bytes),
        false => Err(io::Error::other("there are too many grants: grant their parent folder")),
    }
}
