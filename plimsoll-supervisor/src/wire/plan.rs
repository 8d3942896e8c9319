//! The first message: the host's plan, which the supervisor applies without deciding anything.

use std::path::{Path, PathBuf};

use super::broker::Brokering;
use super::handshake::SameVersion;
use super::message::Exec;
use super::template::PythonFile;
use super::trace::Watched;

wire! {
    /// How to set up one sandbox. Its descriptors come with it: the cgroups, then the ruleset.
    #[derive(Default)]
    pub struct Plan {
        /// A supervisor of another version cannot decode the plan, and so applies none of it.
        protocol: SameVersion,
        /// For tests: how many more steps succeed before one is made to fail.
        fail_in: Option<u32>,
        view: Option<View>,
        /// Who the code is, if not whoever started the supervisor.
        user: Option<Ids>,
        /// The supervisor keeps real uid 0, so that the code cannot signal it.
        stays_apart: bool,
        /// The working folder.
        work: PathBuf,
        wall: Wall,
        /// The wall and the descriptors come in a second message, while the view is being built.
        wall_follows: bool,
        /// Whether [`Observation`](super::Observation) includes the surroundings, which takes a `/proc`.
        looks_around: bool,
        /// A runtime to execute behind this wall, instead of serving commands.
        runtime: Option<Exec>,
        /// The last descriptor is a socket, on which the host has further programs executed beside the runtime.
        takes_orders: bool,
        /// The last descriptor is that file.
        python_file: Option<PythonFile>,
        /// For the init of a virtual machine.
        machine: Option<Machine>,
        /// Where to listen for connections to tunnel to the host.
        gateway: Option<Address>,
        /// If there are any, each command has a tracer that reports on these system calls.
        watched: Vec<Watched>,
    }

    /// An IPv4 address and a port.
    #[derive(Copy)]
    pub struct Address { ip: u32, port: u32 }

    /// What a guest learns only once it has been handed to a caller.
    pub struct Machine {
        seed: Vec<u8>,
        time_ns: u64,
        drives: u8,
        has_scratch_drive: bool,
        memory: u64,
        /// With several users: the limit on their tasks together. `RLIMIT_NPROC` counts each apart, and spares root.
        max_tasks: Option<u32>,
        /// How many bytes of changes to writable grants it holds, if it has such grants.
        grant_changes: Option<u64>,
    }

    /// A user and its group.
    #[derive(Copy)]
    pub struct Ids { uid: u32, gid: u32 }

    /// A mount namespace, and what is put into it.
    pub struct View {
        /// Who the code is to the host's kernel.
        host_user: Ids,
        entry: Entry,
        mounts: Vec<Mount>,
    }

    /// How the supervisor gets into a view.
    #[derive(Copy)]
    pub enum Entry {
        /// From an empty root, in new namespaces of every kind.
        Isolated,
        /// With mounts over the host's own, which only root can do.
        OverHost,
        /// It is there already, on gVisor's kernel.
        Emulated,
        /// From an empty root, on a kernel of its own.
        Machine,
        /// It is a pod's own, on the node's kernel.
        Pod,
        /// With mounts over a pod's own, in new namespaces of gVisor's kernel.
        EmulatedPod,
    }

    /// One step of building a view. Paths are absolute, and pass through no link.
    pub enum Mount {
        Folder { path: PathBuf },
        File { path: PathBuf, content: Vec<u8> },
        /// Sets the permissions of a name that an earlier step has made.
        Mode { path: PathBuf, mode: u32 },
        /// A copy of the supervisor itself.
        Supervisor { path: PathBuf },
        Link { path: PathBuf, target: PathBuf },
        /// A tree of the host's. With a `lender`, that user's files become the code's.
        Bind { path: PathBuf, source: PathBuf, writable: bool, lender: Option<Ids> },
        /// One of the host's device nodes.
        Device { path: PathBuf, source: PathBuf },
        /// Another part of the view itself.
        Rebind { path: PathBuf, source: PathBuf, writable: bool },
        Tmpfs { path: PathBuf, options: String },
        Proc { path: PathBuf, writable: bool },
        Ptys { path: PathBuf },
        /// Makes one mount read-only, once its mount points are made.
        Seal { path: PathBuf },
        /// Takes a mount away again.
        Unmount { path: PathBuf },
        /// Relative paths in the options start from the view's root.
        Overlay { path: PathBuf, options: String },
        /// Shows a folder through an overlay, whose FIFOs and sockets lead nowhere. `empty` is an empty folder.
        Insulate { path: PathBuf, empty: PathBuf },
        /// Makes this mount the view's root, and lets go of all else but its upper layer, `changes`.
        ChangeRoot { path: PathBuf, changes: PathBuf },
    }

    /// What each command applies to itself before it is executed.
    #[derive(Default)]
    pub struct Wall {
        /// How many of the descriptors are cgroup files to join.
        cgroups: u32,
        /// If there is a Landlock ruleset: the rules for places that only exist inside.
        landlock: Option<Vec<LateRule>>,
        /// Where no descriptor can come with the plan, the supervisor makes the ruleset. It denies these rights.
        landlock_rights: Option<u64>,
        /// Where ptys are the host's: the Landlock rights that each command's own pty is given.
        pty_rights: Option<u64>,
        /// A seccomp program, or nothing.
        filter: Vec<u8>,
        broker: Option<Brokering>,
        rlimits: Vec<Rlimit>,
        /// The CPUs to stay on, or nothing.
        cpus: Vec<u32>,
        users: Option<Users>,
    }

    /// For the commands that name their user.
    pub struct Users {
        /// They are users of the sandbox's own kernel, and the default one is another name for root, without
        /// its capabilities. Otherwise each is another name for the default one.
        are_real: bool,
        /// These two take the place of the wall's.
        filter: Vec<u8>,
        broker: Option<Brokering>,
    }

    /// Landlock rights beneath a path of the view.
    pub struct LateRule { path: PathBuf, rights: u64 }

    /// A resource limit. One that is already lower is kept.
    pub struct Rlimit { resource: u32, most: u64 }
}

macro_rules! path_of {
    ($step:expr) => {
        match $step {
            Mount::Folder { path }
            | Mount::File { path, .. }
            | Mount::Mode { path, .. }
            | Mount::Supervisor { path }
            | Mount::Link { path, .. }
            | Mount::Bind { path, .. }
            | Mount::Device { path, .. }
            | Mount::Rebind { path, .. }
            | Mount::Tmpfs { path, .. }
            | Mount::Proc { path, .. }
            | Mount::Ptys { path }
            | Mount::Unmount { path }
            | Mount::Overlay { path, .. }
            | Mount::Insulate { path, .. }
            | Mount::ChangeRoot { path, .. }
            | Mount::Seal { path } => path,
        }
    };
}

impl Plan {
    /// Whether the sandbox is a pod.
    pub fn is_for_pod(&self) -> bool {
        self.view.as_ref().is_some_and(|view| matches!(view.entry, Entry::Pod | Entry::EmulatedPod))
    }
}

impl Wall {
    /// Whether commands can be different users to the sandbox's kernel.
    pub fn has_real_users(&self) -> bool {
        self.users.as_ref().is_some_and(|users| users.are_real)
    }
}

impl Mount {
    /// The place in the view that this step is about.
    pub fn path(&self) -> &Path {
        path_of!(self)
    }

    /// The same step, for a view whose root is the folder `top` of another view.
    pub fn beneath(mut self, top: &Path) -> Mount {
        let shift = |path: &mut PathBuf| *path = top.join(path.strip_prefix("/").unwrap_or(path));
        shift(path_of!(&mut self));
        if let Mount::Rebind { source, .. } = &mut self {
            shift(source);
        }
        self
    }
}
