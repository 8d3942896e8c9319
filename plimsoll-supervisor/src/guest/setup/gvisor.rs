//! The set-up that is particular to gVisor's kernel.
//!
//! The caller's files appear there as uid 0's, and only uid 0 can make more. So the code is uid 0 to
//! gVisor, and a user namespace shows it as its usual user, with no capability. The supervisor takes
//! uid 1, which that namespace shows as root.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::mounts;
use crate::dev_tty;
use crate::step::step;
use crate::sys::abi::{
    CLONE_NEWUSER, EINVAL, MS_NODEV, MS_NOSUID, STDERR_FILENO, STDIN_FILENO, STDOUT_FILENO,
};
use crate::sys::idmap_writer::{self, IdMap};
use crate::sys::{self, fd, machine, mount};
use crate::wire::{Failure, Ids, Mount, Step, View};

/// The supervisor's uid and gid, to gVisor.
const SUPERVISOR_ID: u32 = 1;

/// Without a `user`, each command becomes its own. Returns the upper layer of a writable root.
pub(crate) fn enter(view: &View, user: Option<Ids>) -> Result<Option<File>, Failure> {
    let upper = build_view(view)?;
    // The code could store files there beyond its scratch space. Read-only, no device would open.
    step(Step::ChownDev, || {
        let folders = ["/dev", "/dev/net"].into_iter().filter(|path| Path::new(path).exists());
        folders.into_iter().try_for_each(|path| {
            std::os::unix::fs::chown(path, Some(SUPERVISOR_ID), Some(SUPERVISOR_ID))
        })
    })?;
    // gVisor lets any process reopen another's files, though not its sockets, through `/proc`.
    step(Step::CloseRuntimeLog, close_runtime_log)?;
    let Some(user) = user else { return Ok(upper) };
    step(Step::CreateCodeUser, || {
        let supervisor = std::process::id();
        let map = |file, id| {
            IdMap::new(
                format!("/proc/{supervisor}/{file}"),
                format!("{id} 0 1\n0 {SUPERVISOR_ID} 1\n"),
            )
        };
        let maps = [map("uid_map", user.uid)?, map("gid_map", user.gid)?];
        // Only a process that stays outside may map two users.
        // SAFETY: behind gVisor, the supervisor forks nothing until its set-up is over.
        #[allow(unsafe_code)]
        unsafe {
            idmap_writer::write_after(maps, || mount::unshare(CLONE_NEWUSER))
        }
    })?;
    Ok(upper)
}

/// Returns the upper layer of a writable root.
pub(super) fn build_view(view: &View) -> Result<Option<File>, Failure> {
    let mut upper = None;
    for wanted in &view.mounts {
        // gVisor has neither `openat2` nor the new mount calls. No code has run yet to plant a link.
        step(mounts::name_of(wanted), || match wanted {
            Mount::Folder { path } => fs::create_dir(path),
            Mount::File { path, content } => fs::write(path, content),
            Mount::Link { path, target } => std::os::unix::fs::symlink(target, path),
            Mount::Rebind { path, source, writable: true } => mount::bind_by_name(source, path),
            Mount::Mode { path, mode } => fs::set_permissions(path, Permissions::from_mode(*mode)),
            Mount::Tmpfs { path, options } => {
                machine::mount_by_name(c"tmpfs", "none", path, MS_NOSUID, options)
            }
            Mount::Proc { path, writable: true } => {
                machine::mount_by_name(c"proc", "none", path, MS_NOSUID | MS_NODEV, "")
            }
            Mount::Overlay { path, options } => {
                machine::mount_by_name(c"overlay", "none", path, MS_NOSUID | MS_NODEV, options)
            }
            Mount::ChangeRoot { path, changes } => {
                upper = Some(File::open(changes)?);
                mount::pivot_root(File::open(path)?)
            }
            _ => Err(sys::error(EINVAL)),
        })?;
    }
    step(Step::Mount { path: "/dev/tty".into() }, dev_tty::replace_if_broken)?;
    Ok(upper)
}

pub(super) fn close_runtime_log() -> io::Result<()> {
    let null = File::open("/dev/null")?;
    [STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO]
        .into_iter()
        .try_for_each(|stream| fd::dup2(&null, stream))
}
