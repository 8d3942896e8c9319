//! A template on the host's kernel: one `fork`, whose child goes on in other sandboxes.
//!
//! Python imports its modules behind an ordinary wall, and forks. Its keeper writes the child to a file before that has
//! run an instruction. In a copy, a process that is confined like any command maps the file in place of its own memory,
//! and returns from that `fork`. So the C library and Python prepare for it, and recover from it, as for any other.
//!
//! The file is the code's own memory, and only a confined process acts on it.

mod loader;
mod memory;
mod process_state;
mod rezeroing;
mod save;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;

pub(super) use save::Saver;

use crate::connection::Connection;
use crate::step::step;
use crate::sys::abi::EINVAL;
use crate::sys::{self, loader as machine_code};
use crate::wire::{self, Failure, SAVE_REPORT_BYTES, SaveReport, Step};

/// Runs in a confined process, in place of `execve`. It returns only if nothing was resumed.
pub(super) fn resume(exec_socket: &Connection, wake_socket: &OwnedFd, file: OwnedFd) -> Failure {
    let Err(failure) = step(Step::ResumePython, || {
        let (file, mut head) = (File::from(file), vec![0; SAVE_REPORT_BYTES]);
        file.read_exact_at(&mut head, 0)?;
        let Some(SaveReport::Saved { loader }) = wire::parse_first(&head) else {
            return Err(sys::error(EINVAL));
        };
        // SAFETY: this process is confined, and its caller only reports the failure and exits.
        #[allow(unsafe_code)]
        unsafe {
            machine_code::enter(&loader, &file, exec_socket.as_fd(), wake_socket.as_fd())
        }
    });
    failure
}
