//! What the host has a command's tracer watch, and what the tracer reports.

use std::ffi::OsString;
use std::path::PathBuf;

/// The longest path or name in an [`Attempt`]: a folder and a path in it, each as long as Linux takes.
pub const MAX_TRACED_BYTES: usize = 8 << 10;

wire! {
    /// What a system call's number means on this architecture. One number can have several entries.
    pub struct Watched { number: u32, watch: Watch }

    /// What to look for in a system call. Each field is the position of an argument.
    #[derive(Copy)]
    pub enum Watch {
        Path { folder: Option<u8>, path: u8, purpose: Purpose },
        /// Its length follows the address.
        Address { address: u8 },
        /// A message that may be a DNS query. If it is vectored, its second argument points at a `msghdr`.
        Send { is_vectored: bool },
        /// It is reported if the seccomp filter refuses it.
        Filtered,
    }

    /// What a system call does with a path.
    #[derive(Copy)]
    pub enum Purpose { Look, Execute, Change, Open { flags: u8 } }

    /// From a tracer.
    pub enum TraceEvent {
        Failed { process: i32, attempt: Attempt },
        /// The process was searching for a file of this name, and has found one.
        Found { process: i32, name: OsString },
        /// The process has exited with status 0, so it did without whatever it was denied.
        Succeeded { process: i32 },
        /// The command runs without a tracer.
        Untraced { errno: i32 },
    }

    /// A system call that failed, and that the wall may have denied.
    pub enum Attempt {
        /// The path is absolute.
        Path { path: PathBuf, errno: i32, is_write: bool },
        Resolve { name: String },
        Connect { address: String },
        /// The filter refused it. The numbers after its own are its first two arguments.
        Call { number: u32, first: u32, second: u32 },
    }
}
