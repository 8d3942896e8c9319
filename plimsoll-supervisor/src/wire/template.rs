//! A template's Python, between the sandbox that has prepared it and the copies.

use std::path::PathBuf;

use super::message::Failure;

wire! {
    /// On the host's kernel, the saved Python is a file of the host's, whose descriptor comes with the plan.
    #[derive(Copy)]
    pub enum PythonFile { Write { max_bytes: u64 }, Read }

    /// The frame with which that file starts.
    pub enum SaveReport {
        Saved { loader: Loader },
        TooLarge,
        /// Every copy could have written to this mapping.
        SharesMemory { name: PathBuf },
        Failed { failure: Failure },
    }

    /// The part of the file that replaces a process's memory with the rest. Its code comes first.
    pub struct Loader {
        offset: u64,
        /// Where it is mapped, and where the kernel's own mappings wait meanwhile.
        place: Span,
        parking: u64,
        /// Those, and the vDSO among them, as they lay in the saved process.
        kernel_parts: Vec<Span>,
        vdso: u64,
        /// The addresses that the code takes.
        arguments: Vec<u64>,
    }

    /// A range of addresses.
    #[derive(Copy)]
    pub struct Span { start: u64, end: u64 }
}

/// The room for the [`SaveReport`].
pub const SAVE_REPORT_BYTES: usize = 8192;

/// The supervisor's one environment variable. With an area for `rseq(2)`, the kernel would go on writing to memory that a
/// resumed Python has replaced.
pub const NO_RSEQ: (&str, &str) = ("GLIBC_TUNABLES", "glibc.pthread.rseq=0");

impl Span {
    /// Its length.
    pub fn bytes(self) -> u64 {
        self.end - self.start
    }
}
