use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sched::{sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use crate::sys::Pidfd;

/// How long the process gets to kill the code and leave by itself, and then to die of `SIGKILL`.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// The one process that the host starts for a sandbox: the supervisor, or a runtime around it.
///
/// It is started without a fork of the host, and watched without a signal handler.
#[derive(Debug)]
pub(crate) struct Runtime {
    id: u32,
    process: Pidfd,
    channel: UnixStream,
}

impl Runtime {
    /// `spawn` gets the far end of a new channel, for the standard input of the child whose id it returns.
    pub(crate) fn start(spawn: impl FnOnce(OwnedFd) -> io::Result<u32>) -> io::Result<Runtime> {
        let (channel, far) = UnixStream::pair()?;
        let id = spawn(far.into())?;
        let pid = Pid::from_raw(id as i32);
        match move_aside(pid).and_then(|()| Pidfd::open(id)) {
            Ok(process) => Ok(Runtime { id, process, channel }),
            Err(cause) => {
                let _ = kill(pid, Signal::SIGKILL).and_then(|()| waitpid(pid, None));
                Err(cause)
            }
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.id
    }

    pub(crate) fn channel(&self) -> &UnixStream {
        &self.channel
    }

    /// Tells the sandbox to end. Unlike closing, this is not undone by a copy of the descriptor.
    pub(crate) fn hang_up(&self) {
        let _ = self.channel.shutdown(std::net::Shutdown::Both);
    }

    /// Blocks until the process is gone.
    pub(crate) fn end(&mut self) -> io::Result<()> {
        self.end_within(EXIT_TIMEOUT)
    }

    /// Kills the process if it has not ended by itself in this time.
    pub(crate) fn end_within(&mut self, timeout: Duration) -> io::Result<()> {
        self.hang_up();
        if !self.process.ends_within(timeout) {
            self.process.kill();
            if !self.process.ends_within(EXIT_TIMEOUT) {
                return Err(io::Error::other("it is stuck in the kernel"));
            }
        }
        self.process.reap();
        Ok(())
    }
}

/// A new process tends to queue behind the thread that started it, even with another CPU idle. That
/// thread has more to prepare, so the process is moved once, and then gets all of its CPUs back.
fn move_aside(pid: Pid) -> io::Result<()> {
    let Ok((all, own)) = sched_getaffinity(pid).and_then(|all| Ok((all, sched_getcpu()?))) else {
        return Ok(());
    };
    let mut others = all;
    match others.unset(own).and_then(|()| sched_setaffinity(pid, &others)) {
        Ok(()) => Ok(sched_setaffinity(pid, &all)?),
        // There is no other.
        Err(_) => Ok(()),
    }
}
