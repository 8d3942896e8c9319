//! Tells the code the names that it knows, where the kernel would tell it the real ones.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::exec;
use super::path_call::PathCall;
use super::view::View;
use crate::command::broker::caller::{Request, Thread};
use crate::sys;
use crate::sys::abi::{AT_FDCWD, ERANGE};
use crate::sys::notify::Answer;

pub(super) fn getcwd(request: &Request<'_>, view: &View<'_>) -> io::Result<Answer> {
    let ([buffer, size, ..], link) = (request.call.args, request.thread.link_to(AT_FDCWD));
    // The link to a folder that was removed leads to no name.
    let real =
        link.read_link().ok().filter(|real| !real.as_os_str().as_bytes().ends_with(b" (deleted)"));
    let Some(name) = real.and_then(|real| view.name_of(&real)) else { return Ok(Answer::Continue) };
    let bytes = [name.as_os_str().as_bytes(), &[0]].concat();
    if bytes.len() as u64 > size {
        return Err(sys::error(ERANGE));
    }
    request.thread.write(buffer, &bytes).map(|()| Answer::Value(bytes.len() as i64))
}

/// `None` unless the link leads to a place of the sandbox's own that the code knows by another name.
pub(super) fn readlink(
    thread: Thread,
    call: &PathCall,
    view: &View<'_>,
) -> Option<io::Result<Answer>> {
    let path =
        view.redirect(thread, call.path.folder, &call.path.text).unwrap_or(call.path.text.clone());
    let link = match path.strip_prefix("/proc/self") {
        Ok(rest) => Path::new(&format!("/proc/{}", thread.id)).join(rest),
        Err(_) => thread.link_to(call.path.folder).join(path),
    };
    let target = link.read_link().ok()?;
    let name = exec::original_of(&target, view).or_else(|| view.name_of(&target))?;
    let [buffer, size] = call.numbers;
    let bytes = name.as_os_str().as_bytes();
    let bytes = &bytes[..bytes.len().min(size as u32 as usize)];
    Some(thread.write(buffer, bytes).map(|()| Answer::Value(bytes.len() as i64)))
}
