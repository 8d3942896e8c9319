//! The supervisor's end of a command's pty.

use std::fs::File;
use std::io::{self, PipeWriter, Write};

use crate::setup::Sandbox;
use crate::sys::abi::{IUTF8, SIGWINCH, VEOF};
use crate::sys::process::Pid;
use crate::sys::tty::{self, Pty};
use crate::sys::{confine, fd};
use crate::wire::WindowSize;

pub(crate) struct Terminal {
    pub(crate) master: File,
    /// While it is open, the master does not hang up on a program that reopens its terminal.
    pub(crate) slave: File,
    /// On gVisor, the pipe to `command/signal_relay.rs`.
    relay: Option<PipeWriter>,
}

impl Terminal {
    pub(crate) fn open(sandbox: &Sandbox, size: WindowSize) -> io::Result<Terminal> {
        let Pty { master, slave } = tty::open_pty()?;
        tty::set_size(&master, size)?;
        let mut attributes = tty::attributes(&slave)?;
        attributes.c_iflag |= IUTF8;
        tty::set_attributes(&slave, &attributes)?;
        // The rule holds for this inode alone. A later pty with the same number has another.
        if let Some((ruleset, rights)) = sandbox.ruleset.as_ref().zip(sandbox.plan.wall.pty_rights)
        {
            confine::landlock_add_rule(ruleset, &slave, rights)?;
        }
        Ok(Terminal { master, slave, relay: None })
    }

    /// Returns the relay's end of the pipe.
    pub(crate) fn add_relay(&mut self) -> io::Result<io::PipeReader> {
        let (far, near) = io::pipe()?;
        fd::set_nonblocking(&near)?;
        self.relay = Some(near);
        Ok(far)
    }

    /// Returns whether a relay took the signal.
    pub(crate) fn relay(&mut self, signal: i32) -> bool {
        self.relay.as_mut().is_some_and(|pipe| pipe.write_all(&[signal as u8]).is_ok())
    }

    pub(crate) fn close_relay(&mut self) {
        self.relay = None;
    }

    pub(crate) fn foreground_group(&self) -> Option<Pid> {
        tty::foreground_group(&self.master)
    }

    pub(crate) fn resize(&mut self, size: WindowSize) {
        if tty::set_size(&self.master, size).is_ok() {
            self.relay(SIGWINCH);
        }
    }

    /// Types Ctrl-D, or whichever key the program has chosen for the end of input.
    pub(crate) fn type_end_of_input(&mut self) {
        if let Ok(attributes) = tty::attributes(&self.slave) {
            // If the input queue is full, a later one gets through.
            let _ = self.master.write(&[attributes.c_cc[VEOF]]);
        }
    }
}
