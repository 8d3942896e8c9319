//! What stands in for namespaces at the process tier.
//!
//! Landlock and the filter deny whatever the code may not do, and nothing here loosens them. A path is redirected by
//! changing the caller's own arguments, which Landlock then judges. What no rule could allow, the broker does itself,
//! on files that it has opened and judged. Code that goes round any of this only earns `EACCES`.

mod address;
mod detour;
mod exec;
mod inotify;
mod own_names;
mod path_call;
mod proc;
mod ptys;
mod sockets;
mod split;
mod view;

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use detour::{Detour, Detours, ERESTARTNOINTR, ERESTARTSYS};
use inotify::Inotify;
use path_call::PathCall;
use ptys::Ptys;
use sockets::Sockets;
use view::{Located, View};

use super::caller::{Request, Thread};
use super::places::{Places, real_path};
use super::resolve;
use crate::command::tracer::Observer;
use crate::sys::abi::{ENOSYS, O_ACCMODE, O_CREAT, RLIMIT_NOFILE};
use crate::sys::notify::Answer;
use crate::sys::process::Pid;
use crate::sys::ptrace::{self, Event, Registers};
use crate::sys::{self, confine};
use crate::wire::{Call, Emulation, PathOperation, SocketOperation};

pub(super) struct Emulator<'a> {
    plan: &'a Emulation,
    view: View<'a>,
    detours: Detours,
    sockets: Sockets<'a>,
    inotify: Inotify,
    ptys: Ptys,
    observer: Option<Observer<'a>>,
    /// Until then, its calls are the supervisor's own.
    has_executed: bool,
    pub(super) may_have_written: bool,
}

impl<'a> Emulator<'a> {
    pub(super) fn new(
        plan: &'a Emulation,
        places: &Places<'_>,
        observer: Option<Observer<'a>>,
    ) -> Emulator<'a> {
        // It holds sockets for all of the command's processes. With a lower limit, they get fewer.
        let _ = confine::raise_rlimit(RLIMIT_NOFILE);
        Emulator {
            plan,
            view: View::new(plan, places.has_hidden()),
            detours: Detours::default(),
            sockets: Sockets::new(plan),
            inotify: Inotify::default(),
            ptys: Ptys::default(),
            observer,
            has_executed: false,
            may_have_written: false,
        }
    }

    pub(super) fn redirect(&self, thread: Thread, folder: i32, path: &Path) -> Option<PathBuf> {
        self.view.redirect(thread, folder, path)
    }

    pub(super) fn decide(
        &mut self,
        request: &Request<'_>,
        call: Call,
        places: &Places<'_>,
    ) -> io::Result<Answer> {
        self.may_have_written |= may_write(call, &request.call.args) || places.has_hidden();
        match call {
            Call::Path { operation, is_at } => {
                match PathCall::read(request.thread, request.call.args, operation, is_at) {
                    Ok(call) => self.on_path(request, &call, places),
                    // The kernel knows the right error, and may be able to read what the keeper cannot.
                    Err(_) => Ok(Answer::Continue),
                }
            }
            Call::Socket { operation } => {
                match self.sockets.perform(request, operation, &self.view, places)? {
                    Some(answer) => Ok(answer),
                    None => self.detours.start(request, Detour::for_address()),
                }
            }
            Call::InotifyInit { has_flags } => self.inotify.init(request, has_flags),
            Call::Getcwd => own_names::getcwd(request, &self.view),
            Call::InotifyAddWatch => self.inotify.add_watch(request, &self.view, places),
            _ => Err(sys::error(ENOSYS)),
        }
    }

    pub(super) fn handle_thread(
        &mut self,
        id: Pid,
        event: &Event,
        find_call: impl Fn(u32) -> Option<Call>,
    ) {
        let thread = Thread { id };
        let is_in_detour = self.detours.advance(thread, event);
        if let Event::Signal(_) = event {
            // The thread may have been killed.
            let _ = self.restart_if_interrupted(thread, find_call);
        }
        self.has_executed |= matches!(event, Event::Executed);
        let observer = self.observer.as_mut().filter(|_| self.has_executed);
        let stops_at_calls = is_in_detour || observer.is_some();
        if let Some(observer) = observer {
            observer.see(id, event);
        }
        ptrace::resume(id, event, stops_at_calls);
    }

    fn on_path(
        &mut self,
        request: &Request<'_>,
        call: &PathCall,
        places: &Places<'_>,
    ) -> io::Result<Answer> {
        let thread = request.thread;
        let located = self.view.locate(thread, call.path.folder, &call.path.text);
        if let Some(answer) = self.open_special(request, call, located.as_ref()) {
            return answer;
        }
        if call.operation == PathOperation::Readlink
            && let Some(answer) = own_names::readlink(thread, call, &self.view)
        {
            return answer;
        }
        if !self.detours.is_inside(thread) {
            let detour = match call.operation {
                PathOperation::Execve => {
                    self.detours.before_exec(request);
                    exec::detour(thread, call, &self.view, places)
                }
                _ => self.redirected(thread, call, located),
            };
            if let Some(detour) = detour {
                return self.detours.start(request, detour);
            }
        }
        if places.has_split() {
            split::perform(request, call, places)
        } else {
            Ok(Answer::Continue)
        }
    }

    fn open_special(
        &mut self,
        request: &Request<'_>,
        call: &PathCall,
        located: Option<&Located>,
    ) -> Option<io::Result<Answer>> {
        let (path, flags) = (&*located?.path, call.numbers[0] as i32);
        let opened = match call.operation {
            PathOperation::Open if self.plan.has_proc && path.starts_with("/proc") => {
                proc::open(request, path, flags, &self.view)?
            }
            PathOperation::Open if self.plan.has_ptys => self.ptys.open(path, flags)?,
            _ => return None,
        };
        Some(opened.and_then(|file| request.give(file, flags)).map(|_| Answer::Given))
    }

    fn redirected(
        &self,
        thread: Thread,
        call: &PathCall,
        located: Option<Located>,
    ) -> Option<Detour> {
        let mut detour = Detour::default();
        let first = located.and_then(|located| self.view.destination(located)).filter(|to| {
            match call.operation {
                // A hidden folder is entered for real, so that `..` and the grants in it are where they belong.
                PathOperation::Chdir => !self.view.is_stand_in(to),
                // Before 2.33, the C library uses `/dev/shm` only if that is a tmpfs.
                PathOperation::Statfs => call.path.text != Path::new("/dev/shm"),
                _ => true,
            }
        });
        if let Some(to) = &first {
            detour.replace_path(call.path.position, to);
        }
        let link = first.as_ref().unwrap_or(&call.path.text);
        let folder_of = |link| {
            real_path(&resolve::find(thread, call.path.folder, link, false).ok()?.name?.folder).ok()
        };
        if let Some(other) = &call.other {
            let to = match call.operation {
                PathOperation::Symlink => {
                    folder_of(link).and_then(|above| self.view.link_target(&above, &other.text))
                }
                _ => self.view.redirect(thread, other.folder, &other.text),
            };
            if let Some(to) = to {
                detour.replace_path(other.position, &to);
            }
        }
        Some(detour).filter(|detour| !detour.is_empty())
    }

    /// A signal can interrupt a call that waits for the broker. Programs do not expect `EINTR` of `stat`, so the
    /// call is made again after the handler. On aarch64 the kernel has decided by now.
    fn restart_if_interrupted(
        &self,
        thread: Thread,
        find_call: impl Fn(u32) -> Option<Call>,
    ) -> io::Result<()> {
        let registers = Registers::read(thread.id)?;
        if !cfg!(target_arch = "x86_64") || registers.result() != -i64::from(ERESTARTSYS) {
            return Ok(());
        }
        let made = registers.call();
        let can_block = match find_call(made.number) {
            None | Some(Call::Socket { operation: SocketOperation::Accept }) => true,
            Some(Call::Path {
                operation: operation @ (PathOperation::Open | PathOperation::Creat),
                is_at,
            }) => {
                let path = PathCall::read(thread, made.arguments, operation, is_at)?.path;
                let text = self.redirect(thread, path.folder, &path.text).unwrap_or(path.text);
                let found = resolve::find(thread, path.folder, &text, true)
                    .and_then(|found| found.existing()?.metadata());
                found.is_ok_and(|found| found.file_type().is_fifo())
            }
            Some(_) => false,
        };
        if can_block {
            Ok(())
        } else {
            registers.with_result(-i64::from(ERESTARTNOINTR)).write(thread.id)
        }
    }
}

/// It goes by the registers alone. Through a socket, a command can be handed a file that another has opened.
fn may_write(call: Call, arguments: &[u64; 6]) -> bool {
    use PathOperation::*;
    match call {
        Call::Path { operation: Open, is_at } => {
            arguments[1 + usize::from(is_at)] as i32 & (O_ACCMODE | O_CREAT) != 0
        }
        Call::Path { operation: Stat | Statfs | Chdir | Readlink | Execve, .. } | Call::Getcwd => {
            false
        }
        _ => true,
    }
}
