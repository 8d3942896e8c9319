//! File events, for what the code may read. Landlock does not judge a watch.
//!
//! The broker makes each inotify instance, and keeps a copy on which to add the watches. All instances share one inode,
//! so it knows one by the number that it gave it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use super::view::View;
use crate::command::broker::caller::{Request, Thread};
use crate::command::broker::places::Places;
use crate::command::broker::resolve;
use crate::process_tree;
use crate::sys::abi::{AT_FDCWD, EACCES, EBADF, EMFILE, IN_DONT_FOLLOW};
use crate::sys::notify::Answer;
use crate::sys::process::Pid;
use crate::sys::{self, fd, names};
use crate::wire::Allowed;

/// The user has 128 on the whole host, by default.
const MAX_INSTANCES: usize = 32;

#[derive(Default)]
pub(super) struct Inotify(Vec<Instance>);

struct Instance {
    copy: OwnedFd,
    process: Pid,
    number: i32,
}

impl Inotify {
    pub(super) fn init(&mut self, request: &Request<'_>, has_flags: bool) -> io::Result<Answer> {
        let flags = if has_flags { request.call.args[0] as i32 } else { 0 };
        if self.0.len() >= MAX_INSTANCES {
            let processes = process_tree::descendants();
            // A daemon gets its instance from a parent that has ended.
            self.0.retain(|one| match processes.contains(&one.process) {
                true => has_instance(one.process, one.number),
                false => processes.iter().any(|process| has_instance(*process, one.number)),
            });
        }
        if self.0.len() >= MAX_INSTANCES {
            // Those of processes that have ended may only look as if they were still open.
            let oldest = self.0.iter().position(|one| !has_instance(one.process, one.number));
            self.0.remove(oldest.ok_or(sys::error(EMFILE))?);
        }
        let (copy, process) = (names::inotify_init(flags)?, request.process()?);
        let number = request.give(&copy, flags)? as i32;
        self.0.retain(|one| (one.process, one.number) != (process, number));
        self.0.push(Instance { copy, process, number });
        Ok(Answer::Given)
    }

    pub(super) fn add_watch(
        &self,
        request: &Request<'_>,
        view: &View<'_>,
        places: &Places<'_>,
    ) -> io::Result<Answer> {
        let ([number, path, mask, ..], thread) = (request.call.args, request.thread);
        let process = request.process()?;
        let candidates = || self.0.iter().filter(|one| one.number == number as i32);
        let mut ancestors =
            std::iter::successors(Some(process), |id| process_tree::status_field(*id, "PPid:"));
        let inherited = ancestors.find_map(|id| candidates().find(|one| one.process == id));
        let instance = inherited.or_else(|| candidates().next_back()).ok_or(sys::error(EBADF))?;
        let (path, mask) = (thread.path(path)?, mask as u32);
        let path = view.redirect(thread, AT_FDCWD, &path).unwrap_or(path);
        let file =
            resolve::find(thread, AT_FDCWD, &path, mask & IN_DONT_FOLLOW == 0)?.existing()?;
        if places.rights(&file)?.allowed < Allowed::Read {
            return Err(sys::error(EACCES));
        }
        names::inotify_add_watch(&instance.copy, &fd::path_of(&file), mask & !IN_DONT_FOLLOW)
            .map(Answer::Value)
    }
}

fn has_instance(process: Pid, number: i32) -> bool {
    Thread { id: process }
        .link_to(number)
        .read_link()
        .is_ok_and(|kind| kind == Path::new("anon_inode:inotify"))
}
