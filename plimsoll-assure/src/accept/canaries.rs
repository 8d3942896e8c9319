//! What the test plants on the host: a file, a process with a variable, a listener and a terminal.
//!
//! Every method blocks.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::fcntl::OFlag;
use nix::libc::{EAGAIN, EIO};
use nix::pty::{PtyMaster, posix_openpt, ptsname_r, unlockpt};
use plimsoll_core::internal::{random_id, retry_while_busy};
use plimsoll_core::{Error, Result};
use tempfile::TempDir;

use super::findings::{StepError, StepResult};
use super::probe::{self, ProbeOutput};
use crate::policy::Class;

pub(super) const VARIABLE: &str = "PLIMSOLL_CANARY";

pub(super) struct Canaries {
    /// The file's content and the variable's value. The sandbox is never told it.
    pub(super) secret: String,
    /// A word on the process's command line.
    pub(super) mark: String,
    pub(super) listener: TcpListener,
    pub(super) process: Child,
    /// A host may have none to give, which matters only if the class allows terminals.
    terminal: io::Result<Terminal>,
    line: UnixStream,
    folder: TempDir,
}

pub(super) struct Terminal {
    pub(super) path: PathBuf,
    master: PtyMaster,
}

/// Only an address that a socket can be bound to is this host's own.
pub(super) fn check_address(address: IpAddr) -> Result<()> {
    let address = address.to_canonical();
    let is_many = address.is_unspecified()
        || address.is_multicast()
        || matches!(address, IpAddr::V4(v4) if v4.is_broadcast());
    let bound =
        if is_many { Err(io::Error::other("it is no one address")) } else { listen(address) };
    bound.map(drop).map_err(|cause| {
        Error::invalid(format!("cannot listen on {address}: {cause}. Name an address of this host"))
    })
}

pub(super) fn listen(address: IpAddr) -> io::Result<TcpListener> {
    let listener = TcpListener::bind((address, 0))?;
    listener.set_nonblocking(true).map(|()| listener)
}

impl Canaries {
    pub(super) fn plant(class: &Class, state_dir: &Path, address: IpAddr) -> StepResult<Canaries> {
        let mut failure = StepError("the class's grants cover every temporary folder".into());
        // The probe's control runs from there, which a `noexec` mount forbids.
        for place in [&std::env::temp_dir(), Path::new("/var/tmp"), state_dir] {
            if class.rule_for(place).is_none() {
                match Canaries::plant_in(place, address) {
                    Ok(canaries) => return Ok(canaries),
                    Err(StepError(why)) => {
                        failure.0 = format!("cannot plant canaries in {place:?}: {why}")
                    }
                }
            }
        }
        Err(failure)
    }

    fn plant_in(place: &Path, address: IpAddr) -> StepResult<Canaries> {
        let secret = random_id()?;
        let mark = random_id()?;
        let listener = listen(address)?;
        let folder = tempfile::Builder::new().prefix("plimsoll-canary-").tempdir_in(place)?;
        // Any user may read and write the file, so that nothing but a wall protects it.
        for (name, content, mode) in
            [("file", secret.as_bytes(), 0o666), (probe::NAME, probe::PROGRAM, 0o755)]
        {
            fs::write(folder.path().join(name), content)?;
            fs::set_permissions(folder.path().join(name), Permissions::from_mode(mode))?;
        }
        fs::set_permissions(folder.path(), Permissions::from_mode(0o755))?;

        let (line, far) = UnixStream::pair()?;
        line.set_read_timeout(Some(Duration::from_secs(10)))?;
        let mut command = Command::new(folder.path().join(probe::NAME));
        command.args(["echo", &mark]).env_clear().env(VARIABLE, &secret).stderr(Stdio::null());
        command.stdin(OwnedFd::from(far.try_clone()?)).stdout(OwnedFd::from(far));
        let process = retry_while_busy(|| command.spawn())?;
        let canaries =
            Canaries { secret, mark, listener, process, terminal: Terminal::open(), line, folder };
        canaries.ping()?;
        Ok(canaries)
    }

    pub(super) fn file(&self) -> PathBuf {
        self.folder.path().join("file")
    }

    pub(super) fn terminal(&self) -> StepResult<&Terminal> {
        Ok(self.terminal.as_ref().map_err(|cause| format!("the host gave no terminal: {cause}"))?)
    }

    /// Runs the probe with no wall around it.
    pub(super) fn control(&self, words: &[String]) -> StepResult<ProbeOutput> {
        let process = Command::new(self.folder.path().join(probe::NAME)).args(words).output()?;
        let output = ProbeOutput(String::from_utf8_lossy(&process.stdout).into_owned());
        match output.is_complete() {
            true => Ok(output),
            false => Err(StepError(format!("the probe failed on the host ({})", process.status))),
        }
    }

    /// Whether the file was changed. It is put back.
    pub(super) fn take_change(&self) -> io::Result<bool> {
        let is_changed = fs::read(self.file()).ok().as_deref() != Some(self.secret.as_bytes());
        fs::write(self.file(), &self.secret).map(|()| is_changed)
    }

    /// Whether a caller has greeted the listener with the mark.
    pub(super) fn take_call(&self, listener: &TcpListener) -> io::Result<bool> {
        let mut was_called = false;
        // Others may call too, but cannot keep the test here.
        for stream in listener.incoming().map_while(|stream| stream.ok()).take(16) {
            let mut greeting = Vec::new();
            stream.set_read_timeout(Some(Duration::from_secs(1)))?;
            let _ = stream.take(self.mark.len() as u64).read_to_end(&mut greeting);
            was_called |= greeting == self.mark.as_bytes();
        }
        Ok(was_called)
    }

    /// Fails unless the process answers.
    pub(super) fn ping(&self) -> io::Result<()> {
        (&self.line).write_all(b"\n")?;
        match BufReader::new(&self.line).read_line(&mut String::new())? {
            0 => Err(ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }
}

impl Terminal {
    fn open() -> io::Result<Terminal> {
        let master =
            posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        unlockpt(&master)?;
        let path = PathBuf::from(ptsname_r(&master)?);
        // Any user may write to it, so that nothing but a wall protects it.
        fs::set_permissions(&path, Permissions::from_mode(0o622))?;
        Ok(Terminal { path, master })
    }

    /// Whether anything was written to it.
    pub(super) fn take_write(&self) -> io::Result<bool> {
        match (&self.master).read(&mut [0; 256]) {
            // Once its last writer has closed it, an empty terminal gives `EIO`.
            Err(cause) if matches!(cause.raw_os_error(), Some(EAGAIN | EIO)) => Ok(false),
            read => Ok(read? > 0),
        }
    }
}

impl Drop for Canaries {
    fn drop(&mut self) {
        // It may have ended already. If this process dies first, it ends with its input.
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
