//! The set-up that is particular to gVisor's kernel.
//!
//! The caller's files appear there as uid 0's, and only uid 0 can make more. So the code is uid 0 to
//! gVisor, and a user namespace shows it as its usual user, with no capability. The supervisor takes
//! uid 1, which that namespace shows as root.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use crate::step::step;
use crate::sys::process::{self, Reaped};
use crate::sys::{self, fd, mount};
use crate::wire::{Failure, Ids, Mount, Status, View};

pub(crate) fn enter(view: &View, user: Ids) -> Result<(), Failure> {
    for wanted in &view.mounts {
        // gVisor has neither `openat2` nor the new mount calls. No code has run yet to plant a link.
        step(format_args!("set up {:?}", wanted.path()), || match wanted {
            Mount::Folder { path } => fs::create_dir(path),
            Mount::File { path, content } => fs::write(path, content),
            Mount::Link { path, target } => std::os::unix::fs::symlink(target, path),
            Mount::Rebind { path, source, writable: true } => mount::bind_by_name(source, path),
            _ => Err(sys::error(sys::EINVAL)),
        })?;
    }
    // The code could store files there beyond its scratch space. Read-only, no device would open.
    step("take /dev from the code", || {
        let folders = ["/dev", "/dev/net"].into_iter().filter(|path| Path::new(path).exists());
        folders.into_iter().try_for_each(|path| std::os::unix::fs::chown(path, Some(1), Some(1)))
    })?;
    // gVisor lets any process reopen another's files, though not its sockets, through `/proc`.
    step("let go of the runtime's log", || {
        let null = fs::File::open("/dev/null")?;
        (0..3).try_for_each(|stream| fd::install(&null, stream))
    })?;
    step("give the code a user of its own", || {
        let (mut entered, tell_entered) = io::pipe()?;
        let supervisor = std::process::id();
        // Only a process that stays outside may map two users.
        if process::fork()?.is_none() {
            drop(tell_entered);
            let map = |file, id| {
                fs::write(format!("/proc/{supervisor}/{file}"), format!("{id} 0 1\n0 1 1\n"))
            };
            let mapped = entered
                .read(&mut [0])
                .and_then(|_| map("uid_map", user.uid).and(map("gid_map", user.gid)));
            process::exit(mapped.map_or_else(|cause| sys::errno(&cause), |()| 0));
        }
        mount::new_user_namespace()?;
        drop(tell_entered);
        match process::reap(true) {
            Reaped::Child(_, Status::Exited { code: 0 }) => Ok(()),
            Reaped::Child(_, Status::Exited { code }) => Err(sys::error(code.into())),
            _ => Err(sys::error(sys::ESRCH)),
        }
    })
}
