use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// One named protection or limit. The set is open: a backend may name its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Control(Cow<'static, str>);

impl Control {
    /// Host files outside the view and the grants cannot be read or changed.
    pub const FILESYSTEM: Control = Control::new("filesystem");
    /// The host's network and sockets cannot be reached.
    pub const NETWORK: Control = Control::new("network");
    /// The host's processes cannot be signalled, traced or limited.
    pub const PROCESSES: Control = Control::new("processes");
    /// System calls to the host's kernel pass through an allow-list.
    pub const SYSCALLS: Control = Control::new("syscalls");
    /// The sandbox has its own `/tmp`, `/dev/shm`, `/proc`, ptys and loopback.
    pub const PRIVATE_VIEW: Control = Control::new("private_view");
    /// Host paths can be granted for reading.
    pub const READ_ONLY_GRANTS: Control = Control::new("read_only_grants");
    /// Host paths can be granted for writing.
    pub const WRITABLE_GRANTS: Control = Control::new("writable_grants");
    /// A grant shows what the host changes in it after the launch.
    pub const LIVE_GRANTS: Control = Control::new("live_grants");
    /// A file lock in a writable grant also holds against the host and other sandboxes.
    pub const SHARED_LOCKS: Control = Control::new("shared_locks");
    /// A command's standard output and error can share one pipe, which keeps their order.
    pub const MERGE_STDERR: Control = Control::new("merge_stderr");
    /// A read-only grant holds inside a writable one.
    pub const NESTED_GRANTS: Control = Control::new("nested_grants");
    /// A path can be hidden inside a grant.
    pub const HIDDEN_PATHS: Control = Control::new("hidden_paths");
    /// A Python or a toolchain of the host's can be granted, which takes the host's own libraries.
    pub const HOST_PYTHON: Control = Control::new("host_python");
    /// An image can stand in for the host's programs.
    pub const IMAGES: Control = Control::new("images");
    /// Connections can be tunnelled to a gateway in the host, with no route out besides.
    pub const EGRESS: Control = Control::new("egress");
    /// A command can have a pseudo-terminal of its own.
    pub const TERMINAL: Control = Control::new("terminal");
    /// A command of a session can leave processes running, within the session's limits.
    pub const DAEMONS: Control = Control::new("daemons");
    /// The host can connect to a server on the sandbox's own loopback.
    pub const PORTS: Control = Control::new("ports");
    /// The caller can read and change the files that the code can, at any path.
    pub const FILE_ACCESS: Control = Control::new("file_access");
    /// Scratch space can be on the host's disk, and not in memory.
    pub const SCRATCH_ON_DISK: Control = Control::new("scratch_on_disk");
    /// The image's files can be changed, in a layer that ends with the sandbox.
    pub const WRITABLE_ROOT: Control = Control::new("writable_root");
    /// A command or a file request can name its user.
    pub const USERS: Control = Control::new("users");
    /// Those users are real: each owns its files, and is kept out of the others'.
    pub const SEPARATE_USERS: Control = Control::new("separate_users");
    /// A session's own files can be stored, and put into a new sandbox.
    pub const SNAPSHOTS: Control = Control::new("snapshots");
    /// A session can be copied, at least with its files.
    pub const FORKS: Control = Control::new("forks");
    /// Such a copy keeps the session's processes, with their memory.
    pub const MEMORY_FORKS: Control = Control::new("memory_forks");
    /// A Python that has imported its modules can be saved, and go on in new sandboxes.
    pub const TEMPLATES: Control = Control::new("templates");
    /// Changes to a writable grant reach the host when a command ends, and not at once.
    pub const WRITE_BACK: Control = Control::new("write_back");
    /// The result of a failed command can say what the wall denied it.
    pub const EXPLAIN: Control = Control::new("explain");
    /// A folder can be granted as a project, in which git knows the caller's name and address.
    pub const PROJECTS: Control = Control::new("projects");
    /// The limit on a command's elapsed time.
    pub const WALL_TIME: Control = Control::new("wall_time");
    /// The limit on a command's output.
    pub const OUTPUT: Control = Control::new("output");
    /// The limit on the sandbox's total CPU time.
    pub const CPU_TIME: Control = Control::new("cpu_time");
    /// The limit on how many CPUs the sandbox keeps busy.
    pub const CPUS: Control = Control::new("cpus");
    /// The limit on the sandbox's resident memory.
    pub const MEMORY: Control = Control::new("memory");
    /// The limit on the sandbox's processes and threads.
    pub const TASKS: Control = Control::new("tasks");
    /// The limit on the sandbox's scratch space.
    pub const DISK: Control = Control::new("disk");

    /// A control with this name.
    pub const fn new(name: &'static str) -> Control {
        Control(Cow::Borrowed(name))
    }

    /// The name that JSON uses.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<String> for Control {
    fn from(name: String) -> Control {
        Control(Cow::Owned(name))
    }
}

impl fmt::Display for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// How a [`Control`] is applied. Ordered, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Enforcement {
    /// Not applied.
    Absent,
    /// Polled, and the code is killed once it is seen past the limit. It can overshoot.
    Monitored,
    /// Applied by the kernel, the VMM, or the host's own timer and byte count.
    Enforced,
}

impl fmt::Display for Enforcement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Enforcement::Absent => "absent",
            Enforcement::Monitored => "monitored",
            Enforcement::Enforced => "enforced",
        })
    }
}

/// Controls, each with how it is applied. One that is not listed is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Controls(BTreeMap<Control, Enforcement>);

impl Controls {
    /// How `control` is applied.
    pub fn get(&self, control: &Control) -> Enforcement {
        self.0.get(control).copied().unwrap_or(Enforcement::Absent)
    }

    /// The listed controls, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&Control, Enforcement)> {
        self.0.iter().map(|(control, how)| (control, *how))
    }

    pub(crate) fn set(&mut self, control: Control, how: Enforcement) {
        self.0.insert(control, how);
    }

    pub(crate) fn raise(&mut self, control: Control, how: Enforcement) {
        let how = how.max(self.get(&control));
        self.set(control, how);
    }
}
