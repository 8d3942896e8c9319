//! The limit on tasks where users are real. `RLIMIT_NPROC` counts each user apart, and spares root.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use crate::sys::machine::mount_by_name;
use crate::sys::mount;

/// Returns the file that a command writes to, to join the cgroup. In a VM it joins the memory's, which is the same.
pub(super) fn limit(max_tasks: u32, is_machine: bool) -> io::Result<Option<File>> {
    if is_machine {
        fs::write("/cgroup/cgroup.subtree_control", "+pids")?;
        fs::create_dir("/cgroup/code")?;
        return fs::write("/cgroup/code/pids.max", max_tasks.to_string()).map(|()| None);
    }
    // The hierarchy ends with its last mount, unless a file of it is open. The code must not see it.
    let top = Path::new("/sys");
    mount_by_name(c"cgroup", "none", top, 0, "pids")?;
    let cgroup = top.join("code");
    fs::create_dir(&cgroup)?;
    fs::write(cgroup.join("pids.max"), max_tasks.to_string())?;
    let procs = File::options().write(true).open(cgroup.join("cgroup.procs"))?;
    mount::umount_by_name(top).map(|()| Some(procs))
}
