//! Answers the calls that neither Landlock nor seccomp can judge, and that ordinary programs need.
//!
//! The keeper has the code's own user and no capability, so the broker can do nothing that the code
//! could not have done without a wall.

mod change;
mod signal;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use crate::connection::Connection;
use crate::process_tree;
use crate::step::step;
use crate::sys;
use crate::sys::abi::{ENOSYS, EPERM, ESRCH, POLLIN, pollfd, seccomp_notif};
use crate::sys::notify::Answer;
use crate::sys::process::{self, Pid};
use crate::wire::{Brokering, Call, Failure, Step};

/// The parent's end of one seccomp filter. Without a plan it does nothing.
pub(crate) struct Broker<'a> {
    plan: Option<&'a Brokering>,
    /// The socket on which the filter's listener will arrive.
    notify_socket: Option<Connection>,
    listener: Option<OwnedFd>,
}

impl<'a> Broker<'a> {
    /// Also returns the socket to which the child must pass the listener.
    pub(crate) fn new(plan: Option<&'a Brokering>) -> Result<(Self, Option<UnixStream>), Failure> {
        if plan.is_none() {
            return Ok((Broker { plan, notify_socket: None, listener: None }, None));
        }
        let (near, far) = step(Step::MakeNotifySocket, UnixStream::pair)?;
        Ok((
            Broker { plan, notify_socket: Some(Connection::new(near.into())), listener: None },
            Some(far),
        ))
    }

    pub(crate) fn pollfd(&self) -> pollfd {
        let notify_socket = self.notify_socket.as_ref().map(AsFd::as_fd);
        pollfd::new(notify_socket.or(self.listener.as_ref().map(AsFd::as_fd)), POLLIN)
    }

    /// Acts on what [`Broker::pollfd`] saw.
    pub(crate) fn handle_events(&mut self, revents: i16) {
        if let Some(mut notify_socket) = self.notify_socket.take_if(|_| revents != 0) {
            notify_socket.fill(false);
            self.listener = notify_socket.take_descriptors().pop();
        } else if let (Some(listener), Some(plan)) = (&self.listener, self.plan)
            && revents & POLLIN != 0
        {
            // The caller may have been killed since it called.
            if let Ok(notif) = seccomp_notif::receive(listener) {
                notif.answer(listener, decide(&notif, listener, plan));
            }
        } else if revents != 0 {
            // No process has the filter any more.
            self.listener = None;
        }
    }
}

fn decide(notif: &seccomp_notif, listener: &OwnedFd, plan: &Brokering) -> io::Result<Answer> {
    let known = plan.calls.iter().find(|brokered| brokered.number == notif.data.nr);
    let process = || {
        let process = process_tree::status_field(notif.pid, "Tgid:").ok_or(sys::error(ESRCH))?;
        notif.check_id_valid(listener).map(|()| process)
    };
    // The caller's own ids cannot be reused while it waits.
    let on_self = |id: Pid| match id == 0 || id == notif.pid || id == process()? {
        true => Ok(Answer::Continue),
        false => Err(sys::error(EPERM)),
    };
    let [target, number, ..] = notif.data.args.map(|argument| argument as Pid);
    match known.ok_or(sys::error(ENOSYS))?.call {
        Call::Change { target, change } => {
            change::perform(notif, listener, target, change, &plan.writable).map(|()| Answer::Done)
        }
        Call::Kill => signal::kill(process()?, target, number),
        Call::Tkill if target == notif.pid => Ok(Answer::Continue),
        Call::Tkill => process::tgkill(process()?, target, number).map(|()| Answer::Done),
        Call::OnSelf { argument } => on_self(notif.data.args[usize::from(argument)] as Pid),
        // `pthread_create` fails if this does. The id could be reused, so nothing is done with it.
        Call::Affinity => on_self(target).or_else(|denial| {
            let is_sibling = process_tree::status_field(target, "Tgid:") == Some(process()?);
            if is_sibling { Ok(Answer::Done) } else { Err(denial) }
        }),
    }
}
