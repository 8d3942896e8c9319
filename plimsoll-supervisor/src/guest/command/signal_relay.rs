//! Signals a terminal's foreground group on gVisor, which names that group only to a process of the
//! terminal's own session. The relay is such a process, and is confined like the command.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use crate::sys::{fd, process, tty};

pub(super) const NAME: &CStr = c"sandbox-signals";

/// Each byte that arrives on the pipe `signals` is the number of a signal to send.
pub(super) fn start(signals: &OwnedFd) -> io::Result<()> {
    if process::fork()?.is_some() {
        process::reap(true);
        return Ok(());
    }
    process::set_name(NAME);
    // The second fork makes it the keeper's child, so the program never has to reap it.
    if process::lead_new_group().is_ok() && matches!(process::fork(), Ok(None)) {
        // SAFETY: the relay uses only `signals` and its standard input, and exits without returning.
        #[allow(unsafe_code)]
        unsafe {
            fd::close_others(&[signals.as_fd()])
        };
        let mut byte = Vec::new();
        while let Ok(1) = fd::read_more(signals, &mut byte, 1) {
            if let (Some(signal), Some(group)) = (byte.pop(), tty::foreground_group(io::stdin())) {
                // The group may have ended.
                let _ = process::kill(-group, signal.into());
            }
        }
    }
    process::exit(0)
}
