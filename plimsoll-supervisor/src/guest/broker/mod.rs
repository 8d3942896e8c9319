//! Answers the calls that Landlock cannot judge and that ordinary programs need.
//!
//! The keeper has the code's own user and no capability, so the broker can do nothing that the code
//! could not have done without a wall.

mod change;
mod signal;

use std::io;
use std::os::fd::OwnedFd;

use crate::sys::notify::{Answer, Notice};
use crate::sys::process::Pid;
use crate::sys::{self, ENOSYS, EPERM, ESRCH};
use crate::tree;
use crate::wire::{Brokering, Call};

/// Answers one waiting call.
pub(crate) fn serve(listener: &OwnedFd, plan: &Brokering) {
    // The caller may have been killed since it called.
    if let Ok(notice) = Notice::receive(listener) {
        notice.answer(listener, decide(&notice, listener, plan));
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
