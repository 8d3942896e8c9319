//! Makes a command its user, in a sandbox whose commands can name theirs.
//!
//! A *real* user is one of gVisor's or the guest's kernel. An *alias* is a user namespace that shows the owner of
//! the sandbox's files under another number, with no capability. On the host's kernel every named user is an
//! alias. Where users are real, the default one is.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};

use super::account::Account;
use crate::capabilities;
use crate::setup::Sandbox;
use crate::step::step;
use crate::sys::abi::{CLONE_NEWUSER, EBADF, ENOENT, EPERM, O_WRONLY};
use crate::sys::{self, confine, fd, mount};
use crate::wire::{Failure, Ids, Step};

const ROOT: Ids = Ids { uid: 0, gid: 0 };

pub(crate) enum Identity<'a> {
    Real(&'a Account),
    Alias { shown: Ids, owner: Ids },
}

impl<'a> Identity<'a> {
    /// `None` for the user that the supervisor has prepared.
    pub(crate) fn of(sandbox: &Sandbox, account: Option<&'a Account>) -> Option<Identity<'a>> {
        let (users, default) = sandbox.plan.wall.users.as_ref().zip(sandbox.plan.user)?;
        match (account, users.are_real) {
            (Some(account), true) if !account.is_default() => Some(Identity::Real(account)),
            (Some(account), false) => Some(Identity::Alias { shown: account.ids, owner: default }),
            (_, true) => Some(Identity::Alias { shown: default, owner: ROOT }),
            (None, false) => None,
        }
    }

    /// The part that the seccomp filter would deny.
    pub(crate) fn enter(&self) -> io::Result<()> {
        match self {
            Identity::Real(account) => {
                confine::setgroups(&account.groups)?;
                confine::become_user(account.ids, false)
            }
            Identity::Alias { owner, .. } => {
                confine::become_user(*owner, false)?;
                mount::unshare(CLONE_NEWUSER)?;
                confine::drop_bounding_set(0);
                Ok(())
            }
        }
    }

    /// The part that comes once the wall is up, and the check of what came of both. It may close all but `sockets`.
    pub(crate) fn finish(
        &self,
        sandbox: &Sandbox,
        sockets: &[BorrowedFd<'_>],
    ) -> Result<(), Failure> {
        let (uid, kept) = match self {
            Identity::Real(Account { ids, .. }) => {
                (ids.uid, if ids.uid == 0 { capabilities::ROOT } else { 0 })
            }
            Identity::Alias { shown, owner } => {
                step(Step::BecomeCodeUser, || write_maps(sandbox, sockets, *shown, *owner))?;
                (shown.uid, 0)
            }
        };
        step(Step::DropCapabilities, || confine::set_capabilities(kept, kept))?;
        step(Step::ConfirmUser, || {
            let is_confined = confine::get_no_new_privs() && confine::is_seccomp_filter_active();
            match is_confined && (confine::getuid(), confine::capabilities()) == (uid, kept) {
                true => Ok(()),
                false => Err(sys::error(EPERM)),
            }
        })
    }
}

fn write_maps(
    sandbox: &Sandbox,
    sockets: &[BorrowedFd<'_>],
    shown: Ids,
    owner: Ids,
) -> io::Result<()> {
    let proc = sandbox.proc.as_ref().ok_or(sys::error(EBADF))?;
    // The maps of a process that is not dumpable belong to root. While it is dumpable, the code could take it
    // over, so it must by then have no more than the code has.
    if owner != ROOT {
        // SAFETY: this process uses no other file descriptor from here on, and never returns to their owners.
        #[allow(unsafe_code)]
        unsafe {
            fd::close_others(&[sockets, &[proc.as_fd()]].concat())
        };
        confine::set_dumpable(true)?;
    }
    match write(proc, "setgroups", "deny") {
        // gVisor has no such file, and does not need it.
        Err(cause) if sys::errno(&cause) != ENOENT => return Err(cause),
        _ => {}
    }
    write(proc, "uid_map", &format!("{} {} 1", shown.uid, owner.uid))?;
    write(proc, "gid_map", &format!("{} {} 1", shown.gid, owner.gid))?;
    confine::set_dumpable(false)
}

fn write(proc: &File, name: &str, text: &str) -> io::Result<()> {
    fd::openat(proc, format!("self/{name}").as_ref(), O_WRONLY, 0)?.write_all(text.as_bytes())
}
