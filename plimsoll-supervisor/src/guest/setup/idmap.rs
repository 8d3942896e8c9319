//! The id maps of user namespaces.

use std::fs::{self, File};
use std::io::{self, Read};

use crate::sys::abi::{CLONE_NEWUSER, SIGKILL};
use crate::sys::mount;
use crate::sys::process::{self, Pid};
use crate::wire::Ids;

/// A user namespace through which a mount shows the `lender`'s files as the `borrower`'s.
pub(super) fn user_namespace(lender: Ids, borrower: Ids) -> io::Result<File> {
    let (mut entered, tell_entered) = io::pipe()?;
    let (mut finished, _tell_finished) = io::pipe()?;
    let Some(helper) = process::fork()? else {
        // Without the namespace, writing its maps fails in the parent.
        let _ = mount::unshare(CLONE_NEWUSER);
        drop((tell_entered, _tell_finished));
        let _ = finished.read(&mut [0]);
        process::exit(0);
    };
    drop(tell_entered);
    let namespace = entered
        .read(&mut [0])
        .and_then(|_| map_user(helper, lender, borrower))
        .and_then(|()| File::open(format!("/proc/{helper}/ns/user")));
    process::kill(helper, SIGKILL)?;
    process::reap(true);
    namespace
}

pub(super) fn map_user(process: Pid, inside: Ids, outside: Ids) -> io::Result<()> {
    let write = |file: &str, text: String| fs::write(format!("/proc/{process}/{file}"), text);
    write("uid_map", format!("{} {} 1", inside.uid, outside.uid))?;
    write("setgroups", "deny".into())?;
    write("gid_map", format!("{} {} 1", inside.gid, outside.gid))
}
