//! Answers the calls that neither Landlock nor seccomp can judge, and that ordinary programs need.
//!
//! The keeper has the code's own user and no capability, so the broker can do nothing that the code
//! could not have done without a wall.

mod change;
mod signal;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use crate::link::Link;
use crate::step::step;
use crate::sys::fd::{READABLE, Watch};
use crate::sys::notify::{Answer, Notice};
use crate::sys::process::Pid;
use crate::sys::{self, ENOSYS, EPERM, ESRCH};
use crate::tree;
use crate::wire::{Brokering, Call, Failure, Step};

/// The parent's end of one seccomp filter. Without a plan it does nothing.
pub(crate) struct Broker<'a> {
    plan: Option<&'a Brokering>,
    /// The socket on which the filter's listener will arrive.
    hatch: Option<Link>,
    listener: Option<OwnedFd>,
}

impl<'a> Broker<'a> {
    /// Also returns the socket to which the child must pass the listener.
    pub(crate) fn new(plan: Option<&'a Brokering>) -> Result<(Self, Option<UnixStream>), Failure> {
        let (near, far) =
            plan.map(|_| step(Step::MakeNotifySocket, UnixStream::pair)).transpose()?.unzip();
        Ok((
            Broker { plan, hatch: near.map(|socket| Link::new(socket.into())), listener: None },
            far,
        ))
    }

    pub(crate) fn watch(&self) -> Watch {
        let hatch = self.hatch.as_ref().map(AsFd::as_fd);
        Watch::new(hatch.or(self.listener.as_ref().map(AsFd::as_fd)), READABLE)
    }

    /// Acts on what [`Broker::watch`] saw.
    pub(crate) fn turn(&mut self, seen: i16) {
        if let Some(mut hatch) = self.hatch.take_if(|_| seen != 0) {
            hatch.fill(false);
            self.listener = hatch.take_descriptors().pop();
        } else if let (Some(listener), Some(plan)) = (&self.listener, self.plan)
            && seen & READABLE != 0
        {
            // The caller may have been killed since it called.
            if let Ok(notice) = Notice::receive(listener) {
                notice.answer(listener, decide(&notice, listener, plan));
            }
        } else if seen != 0 {
            // No process has the filter any more.
            self.listener = None;
        }
    }
}

fn decide(notice: &Notice, listener: &OwnedFd, plan: &Brokering) -> io::Result<Answer> {
    let known = plan.calls.iter().find(|brokered| brokered.number == notice.number);
    let process = || {
        let process = tree::status_field(notice.thread, "Tgid:").ok_or(sys::error(ESRCH))?;
        notice.still_waits(listener).map(|()| process)
    };
    // The caller's own ids cannot be reused while it waits.
    let on_self = |id: Pid| match id == 0 || id == notice.thread || id == process()? {
        true => Ok(Answer::Continue),
        false => Err(sys::error(EPERM)),
    };
    let [target, number, ..] = notice.arguments.map(|argument| argument as Pid);
    match known.ok_or(sys::error(ENOSYS))?.call {
        Call::Change { target, change } => {
            change::perform(notice, listener, target, change, &plan.writable).map(|()| Answer::Done)
        }
        Call::Kill => signal::kill(process()?, target, number),
        Call::Tkill if target == notice.thread => Ok(Answer::Continue),
        Call::Tkill => {
            sys::process::signal_thread(process()?, target, number).map(|()| Answer::Done)
        }
        Call::OnSelf { argument } => on_self(notice.arguments[usize::from(argument)] as Pid),
        // `pthread_create` fails if this does. The id could be reused, so nothing is done with it.
        Call::Affinity => on_self(target).or_else(|denial| {
            let is_sibling = tree::status_field(target, "Tgid:") == Some(process()?);
            if is_sibling { Ok(Answer::Done) } else { Err(denial) }
        }),
    }
}
