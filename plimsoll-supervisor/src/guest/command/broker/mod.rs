//! Answers the calls that neither Landlock nor seccomp can judge, and that ordinary programs need.
//!
//! The keeper has the code's own user and no capability, so the broker can do nothing that the code
//! could not have done without a wall.

mod caller;
mod change;
mod emulation;
mod places;
mod resolve;
mod signal;
mod tied_socket;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use caller::Request;
use emulation::Emulator;
use places::Places;

use super::tracer::Observer;
use crate::connection::Connection;
use crate::process_tree;
use crate::step::step;
use crate::sys::abi::{ENOSYS, EPERM, POLLIN, pollfd, seccomp_notif};
use crate::sys::notify::{self, Answer};
use crate::sys::process::{self, Pid};
use crate::sys::ptrace::{self, Event};
use crate::sys::{self, fd};
use crate::wire::{Brokered, Brokering, Call, Emulation, Failure, Step};

/// The parent's end of one seccomp filter. Without a plan it does nothing.
pub(crate) struct Broker<'a> {
    calls: &'a [Brokered],
    places: Places<'a>,
    emulator: Option<Emulator<'a>>,
    /// The socket on which the filter's listener will arrive.
    notify_socket: Option<Connection>,
    listener: Option<OwnedFd>,
}

impl<'a> Broker<'a> {
    /// Also returns the socket to which the child must pass the listener.
    pub(crate) fn new(plan: Option<&'a Brokering>) -> Result<(Self, Option<UnixStream>), Failure> {
        let pair = plan.map(|_| step(Step::MakeNotifySocket, UnixStream::pair));
        let (near, far) = pair.transpose()?.unzip();
        let broker = Broker {
            calls: plan.map_or(&[], |plan| &plan.calls),
            places: Places::new(plan.map_or(&[], |plan| &plan.places)),
            emulator: None,
            notify_socket: near.map(|near| Connection::new(near.into())),
            listener: None,
        };
        Ok((broker, far))
    }

    /// Traces the child if the host allows that, and tells it, since it chooses its filter by that.
    pub(in crate::command) fn trace(
        &mut self,
        child: Pid,
        plan: &'a Emulation,
        observer: Option<impl FnOnce() -> Option<Observer<'a>>>,
    ) {
        let options = ptrace::Options { dies_with_tracer: true, stops_at_exec: observer.is_some() };
        let is_traced = options.seize(child).is_ok();
        if let Some(socket) = &self.notify_socket {
            // The child may have failed already.
            let _ = fd::send_some(socket, &[is_traced.into()]);
        }
        self.emulator =
            is_traced.then(|| Emulator::new(plan, &self.places, observer.and_then(|make| make())));
    }

    pub(crate) fn is_tracing(&self) -> bool {
        self.emulator.is_some()
    }

    /// See [`Ending`](crate::wire::Ending).
    pub(crate) fn saw_no_write(&self) -> bool {
        self.emulator.as_ref().is_some_and(|emulator| !emulator.may_have_written)
    }

    pub(crate) fn pollfd(&self) -> pollfd {
        let notify_socket = self.notify_socket.as_ref().map(AsFd::as_fd);
        pollfd::new(notify_socket.or(self.listener.as_ref().map(AsFd::as_fd)), POLLIN)
    }

    /// Acts on what [`Broker::pollfd`] saw.
    pub(crate) fn handle_events(&mut self, revents: i16) {
        if let Some(mut notify_socket) = self.notify_socket.take_if(|_| revents != 0) {
            notify_socket.fill(false);
            self.listener =
                notify_socket.take_descriptors().pop().inspect(notify::wake_synchronously);
        } else if let Some(listener) = self.listener.take_if(|_| revents & POLLIN != 0) {
            // The caller may have been killed since it called.
            if let Ok(notif) = seccomp_notif::receive(&listener) {
                notif.answer(&listener, self.decide(&Request::new(&notif, &listener)));
            }
            self.listener = Some(listener);
        } else if revents != 0 {
            // No process has the filter any more.
            self.listener = None;
        }
    }

    /// Takes note of a thread that has stopped or ended, and lets a stopped one go on.
    pub(crate) fn handle_thread(&mut self, thread: Pid, event: &Event) {
        match &mut self.emulator {
            Some(emulator) => {
                emulator.handle_thread(thread, event, |number| find(self.calls, number))
            }
            None => ptrace::resume(thread, event, false),
        }
    }

    fn decide(&mut self, request: &Request<'_>) -> io::Result<Answer> {
        let thread = request.thread.id;
        // The caller's own ids cannot be reused while it waits.
        let on_self = |id: Pid| match id == 0 || id == thread || id == request.process()? {
            true => Ok(Answer::Continue),
            false => Err(sys::error(EPERM)),
        };
        let [target, number, ..] = request.call.args.map(|argument| argument as Pid);
        match find(self.calls, request.call.nr).ok_or(sys::error(ENOSYS))? {
            Call::Change { target, change } => {
                let redirect = |folder, path: &_| {
                    self.emulator.as_ref()?.redirect(request.thread, folder, path)
                };
                change::perform(request, target, change, &self.places, redirect)
                    .map(|()| Answer::Done)
            }
            Call::TiedSocket => tied_socket::give(request),
            Call::Kill => signal::kill(request.process()?, target, number),
            Call::Tkill if target == thread => Ok(Answer::Continue),
            Call::Tkill => {
                process::tgkill(request.process()?, target, number).map(|()| Answer::Done)
            }
            Call::OnSelf { argument } => on_self(request.call.args[usize::from(argument)] as Pid),
            // `pthread_create` fails if this does. The id could be reused, so nothing is done with it.
            Call::Affinity => on_self(target).or_else(|denial| {
                let is_sibling =
                    process_tree::status_field(target, "Tgid:") == Some(request.process()?);
                if is_sibling { Ok(Answer::Done) } else { Err(denial) }
            }),
            call => self.emulator.as_mut().ok_or(sys::error(ENOSYS))?.decide(
                request,
                call,
                &self.places,
            ),
        }
    }
}

fn find(calls: &[Brokered], number: u32) -> Option<Call> {
    calls.iter().find(|brokered| brokered.number == number).map(|brokered| brokered.call)
}
