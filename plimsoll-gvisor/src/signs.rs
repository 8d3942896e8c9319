//! How gVisor's kernel is told from the host's, from inside and from outside.

use std::fs;

use plimsoll_core::Result;
use plimsoll_supervisor::wire::Kernel;
use plimsoll_supervisor::{Launch, confirm};

/// One of the sandbox's processes, as the host's kernel sees it.
struct Seen {
    first_word: Vec<u8>,
    status: String,
}

/// Returns the host uid of the sentry, which is the process that holds gVisor's kernel.
pub(crate) fn check(launch: &Launch, kernel: &Kernel) -> Result<u32> {
    let host = &launch.host;
    let is_hosts =
        (&kernel.release, &kernel.version) == (&host.kernel_release, &host.kernel_version);

    let seen: Vec<_> = launch.processes().into_iter().filter_map(Seen::look).collect();
    let sentry = seen.iter().find(|process| process.first_word == b"runsc-sandbox");
    let uid = host.code_user(&launch.admitted).uid;
    // The one outside the namespaces, and the launcher. Behind gVisor, the host sees no third.
    let supervisors = seen.iter().filter(|process| process.field("Name:") == Some("sandbox-init"));
    confirm([
        (!is_hosts, "the sandbox was on the host's own kernel: this runsc did not start gVisor"),
        (kernel.is_gvisors(), "the sandbox's kernel was not gVisor's"),
        (supervisors.count() == 2, "the sandbox's first process was a process of the host's"),
        (sentry.is_some(), "the host saw no gVisor kernel among the sandbox's processes"),
        (sentry.and_then(|s| s.field("Seccomp:")) == Some("2"), "gVisor's kernel had no filter"),
        (
            sentry.and_then(|s| s.field("Uid:")) == Some(&uid.to_string()),
            "gVisor ran as another user",
        ),
    ])?;
    Ok(uid)
}

impl Seen {
    fn look(pid: u32) -> Option<Seen> {
        let mut first_word = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        first_word.truncate(first_word.iter().position(|byte| *byte == 0).unwrap_or(0));
        Some(Seen { first_word, status: fs::read_to_string(format!("/proc/{pid}/status")).ok()? })
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next())
    }
}
