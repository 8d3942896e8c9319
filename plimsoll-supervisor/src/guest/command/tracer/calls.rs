//! Reports the watched system calls that fail.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::network;
use crate::connection::Connection;
use crate::process_tree;
use crate::sys::abi::*;
use crate::sys::process::Pid;
use crate::sys::ptrace::{self, Event, Registers, SystemCall};
use crate::wire::{Attempt, Purpose, Status, TraceEvent, Watch, Watched, filter_refuses};

pub(crate) const DNS_PORT: u16 = 53;
const MAX_BACKLOG_BYTES: usize = 1 << 20;

pub(crate) struct Observer<'a> {
    watched: BTreeMap<u32, Vec<Watch>>,
    filter: &'a [u8],
    to_supervisor: Connection,
    /// Otherwise reports are dropped while the host is far behind.
    may_wait: bool,
    threads: BTreeMap<Pid, Thread>,
    /// The processes that something has been reported of.
    reported: BTreeSet<Pid>,
    /// The socket that each process has just connected to a name server.
    resolvers: BTreeMap<Pid, u64>,
}

#[derive(Default)]
struct Thread {
    process: Option<Pid>,
    /// The first argument of the call that it is in.
    first_argument: Option<u64>,
    /// If its last call on a path failed: what for, and the file's name.
    last_miss: Option<(Purpose, OsString)>,
}

impl Thread {
    fn process(&mut self, id: Pid) -> Pid {
        *self.process.get_or_insert_with(|| process_tree::status_field(id, "Tgid:").unwrap_or(id))
    }
}

impl<'a> Observer<'a> {
    pub(crate) fn new(
        calls: &[Watched],
        filter: &'a [u8],
        to_supervisor: Connection,
        may_wait: bool,
    ) -> Self {
        let mut watched = BTreeMap::<_, Vec<_>>::new();
        for Watched { number, watch } in calls {
            watched.entry(*number).or_default().push(*watch);
        }
        Observer {
            watched,
            filter,
            to_supervisor,
            may_wait,
            threads: BTreeMap::new(),
            reported: BTreeSet::new(),
            resolvers: BTreeMap::new(),
        }
    }

    pub(crate) fn see(&mut self, id: Pid, event: &Event) {
        let thread = self.threads.remove(&id);
        match event {
            Event::Executed => self.executed(id, thread),
            Event::Ended(status) => self.ended(id, *status == Status::Exited { code: 0 }),
            _ => {
                let mut thread = thread.unwrap_or_default();
                if let Event::SystemCall = event {
                    self.system_call(id, &mut thread);
                }
                self.threads.insert(id, thread);
            }
        }
    }

    fn report(&mut self, event: &TraceEvent) {
        if self.may_wait {
            return self.to_supervisor.send(event);
        }
        if self.to_supervisor.backlog() < MAX_BACKLOG_BYTES {
            self.to_supervisor.queue(event);
        }
        self.to_supervisor.flush();
    }

    fn system_call(&mut self, id: Pid, thread: &mut Thread) {
        let Ok(mut call) = Registers::read(id).map(|registers| registers.call()) else { return };
        let entered_with = std::mem::replace(
            &mut thread.first_argument,
            call.result.is_none().then_some(call.arguments[0]),
        );
        if cfg!(target_arch = "aarch64") && call.result.is_some() {
            call.arguments[0] = entered_with.unwrap_or_default();
        }
        for watch in self.watched.get(&call.number).cloned().unwrap_or_default() {
            let attempt = match watch {
                Watch::Path { folder, path, purpose } => {
                    self.on_path(id, thread, &call, folder, path, purpose)
                }
                Watch::Address { address } => self.on_address(id, thread, &call, address.into()),
                Watch::Send { is_vectored } => self.on_send(id, thread, &call, is_vectored),
                // gVisor makes no stop on the way into such a call.
                Watch::Filtered => {
                    filter_refuses(self.filter, call.number, call.arguments).then(|| {
                        let [first, second, ..] = call.arguments.map(|argument| argument as u32);
                        Attempt::Call { number: call.number, first, second }
                    })
                }
            };
            if let Some(attempt) = attempt {
                let process = thread.process(id);
                self.reported.insert(process);
                self.report(&TraceEvent::Failed { process, attempt });
            }
        }
    }

    fn executed(&mut self, process: Pid, thread: Option<Thread>) {
        if let Some((Purpose::Execute, name)) = thread.and_then(|thread| thread.last_miss) {
            self.report(&TraceEvent::Found { process, name });
        }
    }

    fn ended(&mut self, id: Pid, is_success: bool) {
        self.resolvers.remove(&id);
        if self.reported.remove(&id) && is_success {
            self.report(&TraceEvent::Succeeded { process: id });
        }
    }

    fn on_path(
        &mut self,
        id: Pid,
        thread: &mut Thread,
        call: &SystemCall,
        folder: Option<u8>,
        path: u8,
        purpose: Purpose,
    ) -> Option<Attempt> {
        let argument = |position: u8| call.arguments[usize::from(position)];
        let read = || {
            let bytes =
                ptrace::memory(id, argument(path)).take(PATH_MAX).take_while(|byte| *byte != 0);
            PathBuf::from(OsString::from_vec(bytes.collect()))
        };
        let errno = errno(call)?;
        if errno == 0 {
            let (_, name) = thread.last_miss.take().filter(|(missed, _)| *missed == purpose)?;
            if read().file_name() == Some(&name) {
                self.report(&TraceEvent::Found { process: thread.process(id), name });
            }
            return None;
        }
        // A protected path is a mount point, which cannot be removed or replaced.
        if ![ENOENT, EACCES, EROFS, EBUSY].contains(&errno) {
            return None;
        }
        let mut path = Some(read()).filter(|path| !path.as_os_str().is_empty())?;
        thread.last_miss = path.file_name().map(|name| (purpose, name.into()));
        if path.is_relative() {
            let start = match folder.map_or(AT_FDCWD, |position| argument(position) as i32) {
                AT_FDCWD => format!("/proc/{id}/cwd"),
                fd => format!("/proc/{id}/fd/{fd}"),
            };
            path = fs::read_link(start).ok()?.join(path);
        }
        let is_write = match purpose {
            Purpose::Look | Purpose::Execute => false,
            Purpose::Change => true,
            Purpose::Open { flags } => argument(flags) as i32 & (O_WRONLY | O_RDWR | O_CREAT) != 0,
        };
        Some(Attempt::Path { path, errno, is_write })
    }

    fn on_address(
        &mut self,
        id: Pid,
        thread: &mut Thread,
        call: &SystemCall,
        position: usize,
    ) -> Option<Attempt> {
        let errno = errno(call)?;
        let address = network::address(id, call.arguments[position])?;
        if address.port() == DNS_PORT {
            self.resolvers.insert(thread.process(id), call.arguments[0]);
            if errno == 0 {
                return None;
            }
        }
        // A socket that does not block learns only later that nobody listens.
        let has_failed =
            [ENETUNREACH, EHOSTUNREACH, EADDRNOTAVAIL, ECONNREFUSED, EINPROGRESS].contains(&errno);
        let is_served = errno == EINPROGRESS && network::has_listener(address);
        (has_failed && !is_served).then(|| Attempt::Connect { address: address.to_string() })
    }

    fn on_send(
        &mut self,
        id: Pid,
        thread: &mut Thread,
        call: &SystemCall,
        is_vectored: bool,
    ) -> Option<Attempt> {
        let [socket, buffer, ..] = call.arguments;
        if call.result.is_none()
            || self.resolvers.is_empty()
            || self.resolvers.get(&thread.process(id)) != Some(&socket)
        {
            return None;
        }
        self.resolvers.remove(&thread.process(id));
        Some(Attempt::Resolve { name: network::queried_name(id, buffer, is_vectored)? })
    }
}

/// 0 for a call that succeeded, and `None` for one that has not ended.
fn errno(call: &SystemCall) -> Option<i32> {
    call.result.map(|result| if (-4095..0).contains(&result) { -result as i32 } else { 0 })
}
