//! Watches a command's system calls, so that the host can say what the wall denied.
//!
//! The tracer is a child of the keeper. It changes no call and enforces nothing, so code that kills it or escapes it
//! loses only its notes. A thread can have only one tracer, so a keeper that traces its command has the [`Observer`]
//! itself.

mod calls;
mod network;

use std::ffi::CStr;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

pub(super) use calls::{DNS_PORT, Observer};

use crate::connection::Connection;
use crate::setup::Sandbox;
use crate::sys::process::{self, Pid};
use crate::sys::ptrace;
use crate::sys::{self, confine, fd};
use crate::wire::TraceEvent;

pub(super) const NAME: &CStr = c"sandbox-tracer";

/// What the keeper holds until the command starts.
pub(super) struct Tracer<'a> {
    pub(super) to_supervisor: Connection,
    pub(super) to_command: UnixStream,
    /// The command's seccomp program.
    pub(super) filter: &'a [u8],
}

impl Tracer<'_> {
    pub(super) fn start(mut self, sandbox: &Sandbox, command: Pid) {
        match process::fork() {
            Ok(None) => self.run(sandbox, command),
            Ok(Some(_)) => {}
            Err(cause) => {
                self.to_supervisor.send(&TraceEvent::Untraced { errno: sys::errno(&cause) })
            }
        }
    }

    fn run(self, sandbox: &Sandbox, command: Pid) -> ! {
        let Tracer { mut to_supervisor, mut to_command, filter } = self;
        // SAFETY: this fork uses no other file descriptor, and exits without returning.
        #[allow(unsafe_code)]
        unsafe {
            fd::close_others(&[to_supervisor.as_fd(), to_command.as_fd()])
        };
        process::set_name(NAME);
        // The socket just closes if no program is to be executed.
        if to_command.read_exact(&mut [0]).is_err() {
            process::exit(0);
        }
        let plan = &sandbox.plan;
        // The kernel compares real user ids.
        let user = plan.user.filter(|_| plan.stays_apart && !plan.wall.has_real_users());
        let seized = user
            .map_or(Ok(()), |user| confine::become_user(user, false))
            .and_then(|()| confine::set_dumpable(false))
            .and_then(|()| {
                ptrace::Options { dies_with_tracer: false, stops_at_exec: true }.seize(command)
            });
        if let Err(cause) = seized {
            to_supervisor.send(&TraceEvent::Untraced { errno: sys::errno(&cause) });
        }
        drop(to_command);

        let mut observer = Observer::new(&plan.watched, filter, to_supervisor, true);
        while let Ok(Some((thread, event))) = ptrace::next_event(true) {
            observer.see(thread, &event);
            ptrace::resume(thread, &event, true);
        }
        process::exit(0)
    }
}

/// Runs in the command's process, once it is confined. Returns when the tracer has attached, or has failed to.
pub(super) fn wait_for_tracer(mut to_tracer: UnixStream, exec_socket: &Connection) {
    // While it is dumpable the code could take it over, so it must by then have no more than the code has.
    // SAFETY: this process uses no other file descriptor from here on, and never returns to their owners.
    #[allow(unsafe_code)]
    unsafe {
        fd::close_others(&[exec_socket.as_fd(), to_tracer.as_fd()])
    };
    ptrace::allow_tracing_by_family();
    // The tracer reports whatever keeps it from attaching.
    let _ = confine::set_dumpable(true);
    let _ = to_tracer.write_all(&[0]).and_then(|()| to_tracer.read(&mut [0]));
}
