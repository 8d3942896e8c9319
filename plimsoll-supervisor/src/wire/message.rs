//! The messages of an open sandbox.

use std::ffi::OsString;
use std::path::PathBuf;

use super::handshake::Kernel;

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
        /// `SIGINT` to the command's first process, after this time. A later one replaces it.
        Interrupt { id: u64, after_ms: u64 },
        /// A signal to the command's process group.
        Signal { id: u64, signal: i32 },
        Tunnel { id: u64, order: TunnelRequest },
        File { id: u64, name: PathBuf, action: FileAction },
    }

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
        /// The last report on a command. All of its processes are gone.
        Ended { id: u64, ending: Ending, scratch_full: bool, input_read: Option<u64> },
        File { id: u64, answer: FileAnswer },
        /// Tunnels are numbered by the supervisor.
        Tunnel { id: u64, news: TunnelEvent },
    }

    /// `Read` and `Write` are each answered once. `Connect` opens a tunnel to a server in the sandbox, under
    /// a number of the host's, and is answered like a `Write`.
    pub enum TunnelRequest { Read, Write { bytes: Vec<u8> }, Finish, Close, Connect { address: String } }

    /// An empty `Read` is the end of what the code sends.
    pub enum TunnelEvent { Opened, Read { bytes: Vec<u8> }, Written { whole: bool } }

    /// A program to execute.
    #[derive(Default)]
    pub struct Exec {
        argv: Vec<OsString>,
        /// Each is `NAME=value`.
        env: Vec<OsString>,
        cwd: Option<PathBuf>,
        merge_stderr: bool,
    }

    /// A set-up step that failed.
    pub struct Failure {
        step: super::step::Step,
        errno: i32,
    }

    /// Why a program was not executed.
    pub enum SpawnError {
        Setup { failure: Failure },
        NoFolder { errno: i32 },
        NotInView,
        /// The program is there, but its `#!` interpreter or its loader is not.
        NoInterpreter { name: Option<PathBuf> },
        NotExecutable { errno: i32 },
    }

    /// How a command ended, and what its reaped processes used.
    pub struct Ending { status: Status, elapsed_us: u64, cpu_us: u64, peak_memory: u64 }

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
        surroundings: Option<Surroundings>,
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
    }

    /// A request on a name in the working folder. No link is followed.
    pub enum FileAction {
        MakeFolder,
        MakeLink { target: PathBuf },
        /// At offset 0 it replaces whatever file was there.
        Write { offset: u64, bytes: Vec<u8>, executable: bool, modified_ns: Option<u64> },
        Read { offset: u64 },
        List { skip: u64 },
        /// Whether the scratch space is full.
        CheckSpace,
        /// Empties files that were written in the last `age_ms`, until scratch space holds at most `keep`.
        Reclaim { keep: u64, age_ms: u64 },
    }

    /// The answer to a [`FileAction`].
    pub enum FileAnswer {
        Done,
        Failed { errno: i32 },
        NotRegular,
        /// `size` is the whole file's.
        Content { size: u64, bytes: Vec<u8> },
        Listing { entries: Vec<Listed>, next: Option<u64> },
        Space { is_full: bool },
        /// The bytes of memory that files held, and the first few of the `count` that were emptied.
        Reclaimed { before: u64, after: u64, count: u64, emptied: Vec<PathBuf> },
    }

    /// One name in a folder.
    pub struct Listed { name: OsString, kind: ListedKind, modified_ns: Option<u64> }

    /// What a [`Listed`] name is.
    pub enum ListedKind { File { size: u64, executable: bool }, Folder, Link { target: PathBuf } }
}

/// The namespaces that are compared with the host's, as `/proc/self/ns` names them.
pub const NAMESPACES: [&str; 7] = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];
