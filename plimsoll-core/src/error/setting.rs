use std::fmt;

/// One of the caller's settings that an [`Error`](crate::Error) names as part of its fix.
///
/// Each front has its own word for it: a flag of the command, a method of [`Spec`](crate::Spec), or a keyword
/// argument. It displays as the command's flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Setting(&'static str);

impl Setting {
    /// The floor.
    pub const FLOOR: Setting = Setting("floor");
    /// The class of workload.
    pub const CLASS: Setting = Setting("class");
    /// The image.
    pub const IMAGE: Setting = Setting("image");
    /// A root that the code can change.
    pub const WRITABLE_ROOT: Setting = Setting("writable_root");
    /// The user to run as.
    pub const USER: Setting = Setting("user");
    /// Leave for a fork to write to the same host folders as its original.
    pub const SHARE_WRITABLE: Setting = Setting("share_writable");
    /// A read-only grant.
    pub const READ_ONLY: Setting = Setting("ro");
    /// A writable grant.
    pub const WRITABLE: Setting = Setting("rw");
    /// A hidden path.
    pub const HIDE: Setting = Setting("hide");
    /// The host's Python to grant.
    pub const PYTHON: Setting = Setting("python");
    /// The project's folder.
    pub const PROJECT: Setting = Setting("project");
    /// A toolchain of the host's to grant.
    pub const TOOLCHAIN: Setting = Setting("toolchain");
    /// Notes on what the wall denied.
    pub const EXPLAIN: Setting = Setting("explain");
    /// The limit on a command's elapsed time.
    pub const TIMEOUT: Setting = Setting("timeout");
    /// The limit on CPU time.
    pub const CPU_TIME: Setting = Setting("cpu_time");
    /// The limit on processes and threads.
    pub const TASKS: Setting = Setting("tasks");
    /// The limit on a command's output.
    pub const OUTPUT_CEILING: Setting = Setting("output_ceiling");
    /// A host on the allow-list.
    pub const ALLOW_HOST: Setting = Setting("allow_host");
    /// An environment variable.
    pub const ENV: Setting = Setting("env");
    /// The folder to start in.
    pub const CWD: Setting = Setting("cwd");
    /// An opt-in that weakens the wall.
    pub const DANGER: Setting = Setting("danger");
    /// The limit on memory.
    pub const MEMORY: Setting = Setting("memory");
    /// The limit on scratch space.
    pub const DISK: Setting = Setting("disk");
    /// Scratch space on the host's disk.
    pub const SCRATCH_ON_DISK: Setting = Setting("scratch_on_disk");
    /// A published port.
    pub const PUBLISH: Setting = Setting("publish");
    /// A terminal for the command.
    pub const TTY: Setting = Setting("tty");
    /// The limit on CPUs.
    pub const CPUS: Setting = Setting("cpus");
    /// A file or folder to copy in.
    pub const COPY: Setting = Setting("copy");
    /// What to leave out of a copied folder.
    pub const EXCLUDE: Setting = Setting("exclude");
    /// The files to take out.
    pub const COLLECT: Setting = Setting("collect");
    /// The largest image that a store takes.
    pub const MAX_SIZE: Setting = Setting("max_size");

    /// Its name in snake case, such as `allow_host`.
    pub fn as_str(self) -> &'static str {
        self.0
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--{}", self.0.replace('_', "-"))
    }
}
