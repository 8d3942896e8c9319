//! The messages of an open sandbox.

use std::ffi::OsString;
use std::path::PathBuf;

use super::archive::ArchiveRequest;
use super::files::{FileAction, FileAnswer, PathRequest};
use super::handshake::Kernel;
use super::pod::{PodFacts, Sockets};
use super::trace::TraceEvent;

wire! {
    /// From the host. `id` names a command or a file request, and is never used twice.
    pub enum HostMessage {
        /// Past `backstop_ms` the command is killed, even if the host has stalled.
        Spawn { id: u64, exec: Exec, backstop_ms: u64 },
        Input { id: u64, bytes: Vec<u8> },
        EndInput { id: u64 },
        /// The caller has read this much of the output window.
        Credit { id: u64, cost: u32 },
        Kill { id: u64 },
        /// Notes which children the command's first process has now. Later ones are its new children.
        MarkChildren { id: u64 },
        /// `SIGINT` to the command's first process, after this time. A later one replaces it. Once children
        /// are marked, the new ones are ended instead, and then the first process gets `SIGVTALRM`.
        Interrupt { id: u64, after_ms: u64 },
        /// A signal to the command's process group, or to its terminal's foreground group.
        Signal { id: u64, signal: i32 },
        Resize { id: u64, size: WindowSize },
        Tunnel { id: u64, order: TunnelRequest },
        File { id: u64, name: PathBuf, action: FileAction },
        /// The supervisor answers `Frozen`, and then does nothing until `Thaw`, so that its kernel can be saved.
        Freeze,
        /// `time_ns` is the time of day, which stood still in a VM.
        Thaw { time_ns: u64, copy: Option<Forked> },
    }

    /// For a supervisor that wakes in a copy. It ends its tunnels, and all commands but daemons and the `kept`.
    pub struct Forked { kept: Vec<u64>, seed: Vec<u8> }

    /// From the supervisor.
    pub enum GuestMessage {
        /// The runtime is about to be executed.
        Launching { fail_in: Option<u32> },
        /// The supervisor behind a runtime waits for its plan.
        Hello { kernel: Kernel },
        /// The wall is up, and a confined process waits for the first command.
        Ready { sight: Observation },
        Failed { failure: Failure },
        Started { id: u64 },
        NotStarted { id: u64, obstacle: SpawnError },
        Output { id: u64, stderr: bool, bytes: Vec<u8> },
        /// This much of the input window is free again.
        InputTaken { id: u64, count: u32 },
        InputClosed { id: u64 },
        /// The last report on a command. All of its processes are gone, unless its leftovers are `Kept`.
        Ended { id: u64, ending: Ending, scratch_full: bool, input_read: Option<u64> },
        /// The processes that a command left running are gone too.
        DaemonsEnded { id: u64 },
        File { id: u64, answer: FileAnswer },
        /// Tunnels are numbered by the supervisor.
        Tunnel { id: u64, news: TunnelEvent },
        /// The commands that run, and those of which only daemons are left. A VM repeats it on each new connection.
        Frozen { commands: Vec<u64>, daemons: Vec<u64> },
        Traced { id: u64, event: TraceEvent },
        /// A pod's first process waits for its plan.
        HelloFromPod { facts: PodFacts },
    }

    /// Each end may send [`TUNNEL_WINDOW`](super::TUNNEL_WINDOW) of `Data` ahead of the other's `Credit`.
    pub enum TunnelRequest {
        /// Opens a tunnel to a server in the sandbox, under a number of the host's.
        Connect { address: String },
        Data { bytes: Vec<u8> },
        Credit { cost: u32 },
        /// The host sends no more, and still listens.
        Finish,
        /// The host has forgotten the tunnel. What it has sent is still delivered.
        Close,
    }

    /// The supervisor's side of a [`TunnelRequest`].
    pub enum TunnelEvent {
        /// The code has connected to the gateway.
        Opened,
        /// The answer to `Connect`.
        Connected { is_open: bool },
        Data { bytes: Vec<u8> },
        Credit { cost: u32 },
        /// The code sends no more.
        Finished { was_reset: bool },
        /// The code takes no more.
        WriteFailed,
    }

    /// A program to execute.
    #[derive(Default)]
    pub struct Exec {
        argv: Vec<OsString>,
        /// Each is `NAME=value`.
        env: Vec<OsString>,
        cwd: Option<PathBuf>,
        merge_stderr: bool,
        /// Gives it a pty for all three streams, instead of pipes.
        terminal: Option<WindowSize>,
        /// Whether the processes that it leaves behind go on running.
        keeps_daemons: bool,
        /// `NAME`, `UID` or `NAME:GROUP`. Its `HOME` and `USER` are added where `env` lacks them.
        user: Option<String>,
        template: Option<TemplateStep>,
        /// With either of these, nothing is executed.
        path_request: Option<PathRequest>,
        archive: Option<ArchiveRequest>,
    }

    /// What a command has to do with a template. Its `argv` is a Python's.
    #[derive(Copy)]
    pub enum TemplateStep {
        /// It imports the modules, and is then saved.
        Prepare,
        /// The saved Python takes its place, if this sandbox has that. Otherwise it is executed.
        Resume,
    }

    /// The size of a terminal, in characters.
    #[derive(Copy)]
    pub struct WindowSize { columns: u16, rows: u16 }

    /// A set-up step that failed.
    pub struct Failure {
        step: super::step::Step,
        errno: i32,
    }

    /// Why a program was not executed.
    pub enum SpawnError {
        Setup { failure: Failure },
        NoFolder { errno: i32 },
        NoUser,
        NotInView,
        /// The program is there, but its `#!` interpreter or its loader is not.
        NoInterpreter { name: Option<PathBuf> },
        NotExecutable { errno: i32 },
    }

    /// How a command ended, and what its reaped processes used.
    pub struct Ending {
        status: Status,
        elapsed_us: u64,
        cpu_us: u64,
        peak_memory: u64,
        leftovers: Leftovers,
        /// Its broker heard of every call that could have added to a folder or a file, and there was none.
        wrote_nothing: bool,
    }

    /// The processes that were still running when a command's first process ended by itself.
    pub enum Leftovers { None, Killed { count: u32, first_names: Vec<String> }, Kept }

    /// The end of a command's first process.
    #[derive(Copy)]
    pub enum Status { Exited { code: u8 }, Signaled { signal: u8 }, Killed, Expired, OutOfMemory }

    /// What the confined process sees of itself, just before it would execute the code.
    pub struct Observation {
        /// It must stay first, since it carries the protocol's version.
        kernel: Kernel,
        uid: u32,
        capabilities: u64,
        no_new_privileges: bool,
        /// A call that only the seccomp filter refuses was refused.
        filtered: bool,
        /// The root folder cannot be listed.
        root_closed: bool,
        /// Its keeper traces it, so it has the plan's emulation.
        is_traced: bool,
        surroundings: Option<Surroundings>,
        /// Only in a pod.
        sockets: Option<Sockets>,
    }

    /// What the confined process sees around it.
    pub struct Surroundings {
        /// The inode of each of [`NAMESPACES`], or 0.
        namespaces: Vec<u64>,
        boot_id: String,
        root_device: u64,
        processes: u32,
        interfaces: Vec<String>,
        /// The uid that the code has outside its user namespace.
        outer_uid: Option<u32>,
        /// The size of the file system that holds the working folder, or 0.
        scratch_bytes: u64,
    }
}

/// The namespaces that are compared with the host's, as `/proc/self/ns` names them.
pub const NAMESPACES: [&str; 7] = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];
