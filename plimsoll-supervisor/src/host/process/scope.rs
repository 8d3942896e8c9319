//! A cgroup that systemd delegates to this process's sandboxes, which the process itself stays out of.
//!
//! `systemd-run` makes the scope around the spawner, a child that starts every supervisor. The spawner ends with this
//! process, and systemd then removes the scope.

use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::unistd::geteuid;
use plimsoll_core::internal::{PerProcess, lock};

use super::program;
use crate::host::cgroup::Parents;
use crate::sys::Pidfd;
use crate::wire::{self, HEADER};

const CGROUPS: &str = "/sys/fs/cgroup";
/// The caller's `PATH` may have a folder that code has written to.
const SYSTEMD_RUN: [&str; 3] =
    ["/usr/bin/systemd-run", "/bin/systemd-run", "/run/current-system/sw/bin/systemd-run"];
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// An error is worded to follow "since".
pub(crate) type Delegation = Result<Arc<Scope>, String>;

#[derive(Debug)]
pub(crate) struct Scope {
    pub(crate) parents: Parents,
    spawner: Spawner,
}

#[derive(Debug)]
struct Spawner {
    socket: Mutex<UnixStream>,
    process: Pidfd,
    /// A fork of this process must not use it, nor end it.
    owner: u32,
}

impl Scope {
    /// Whether this host runs systemd, with cgroup v2 alone.
    pub(crate) fn is_possible() -> bool {
        Path::new("/run/systemd/system").exists()
            && Path::new(CGROUPS).join("cgroup.controllers").exists()
    }

    /// This process's own, which is made on first use. It blocks.
    pub(crate) fn get() -> Delegation {
        static MADE: PerProcess<Mutex<Option<Delegation>>> = PerProcess::new(Mutex::default);
        let mut made = lock(&MADE);
        made.take_if(|scope| {
            scope.as_ref().is_ok_and(|scope| scope.spawner.process.ends_within(Duration::ZERO))
        });
        made.get_or_insert_with(|| Scope::make().map(Arc::new)).clone()
    }

    /// Starts the supervisor with these standard streams, as a child of this process. It blocks.
    pub(crate) fn spawn(&self, argv: Vec<OsString>, streams: [OwnedFd; 3]) -> io::Result<u32> {
        let mut request = Vec::new();
        wire::frame(&argv, &mut request);
        let socket = lock(&self.spawner.socket);
        let fds = streams.each_ref().map(AsRawFd::as_raw_fd);
        let rights = [ControlMessage::ScmRights(&fds)];
        sendmsg::<()>(
            socket.as_raw_fd(),
            &[IoSlice::new(&request)],
            &rights,
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        // A late answer would be taken for that of the next request.
        let answer = receive(&socket).inspect_err(|_| self.spawner.process.kill())?;
        u32::try_from(answer).map_err(|_| io::Error::from_raw_os_error(-answer))
    }

    fn make() -> Result<Scope, String> {
        let unit = format!("plimsoll-{:x}.scope", RandomState::new().hash_one(std::process::id()));
        let failed = |cause| format!("systemd delegated no cgroup to this user ({cause})");
        let (spawner, id) = Spawner::start(&unit).map_err(failed)?;
        let folder = (|| {
            let listed = fs::read_to_string(format!("/proc/{id}/cgroup"))?;
            let own = listed
                .lines()
                .find_map(|line| line.strip_prefix("0::/"))
                .filter(|own| own.ends_with(&unit));
            let folder = Path::new(CGROUPS)
                .join(own.ok_or_else(|| io::Error::other("the scope is not in view"))?);
            // A cgroup that has a process cannot pass controllers on.
            fs::create_dir(folder.join("host"))?;
            fs::write(folder.join("host/cgroup.procs"), id.to_string()).map(|()| folder)
        })();
        Ok(Scope { parents: Parents::find(Some(&folder.map_err(failed)?))?, spawner })
    }
}

impl Spawner {
    fn start(unit: &str) -> io::Result<(Spawner, u32)> {
        let found = SYSTEMD_RUN.iter().find(|path| Path::new(path).exists());
        let mut command =
            Command::new(found.ok_or_else(|| io::Error::other("systemd-run is missing"))?);
        if !geteuid().is_root() {
            // `sudo` and cron leave the variable unset, or set to another user's.
            let runtime = format!("/run/user/{}", geteuid());
            if !Path::new(&runtime).join("systemd").exists() {
                return Err(io::Error::other("the user is not logged in"));
            }
            command
                .arg("--user")
                .env("XDG_RUNTIME_DIR", runtime)
                .env_remove("DBUS_SESSION_BUS_ADDRESS");
        }
        command.args([
            "--scope",
            "--quiet",
            "--collect",
            "--no-ask-password",
            "--property=Delegate=yes",
        ]);
        // It executes the program that is open as its standard output.
        command.args([
            "--description=Plimsoll's sandboxes",
            "--unit",
            unit,
            "/proc/self/fd/1",
            "--spawner",
        ]);
        let (socket, far) = UnixStream::pair()?;
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        command
            .stdin(OwnedFd::from(far))
            .stdout(File::open(program::in_memory()?)?)
            .stderr(Stdio::null());
        let id = command.current_dir("/").process_group(0).spawn()?.id();
        drop(command);
        let spawner =
            Spawner { socket: socket.into(), process: Pidfd::open(id)?, owner: std::process::id() };
        let greeting = receive(&lock(&spawner.socket));
        greeting.map(|_| (spawner, id)).map_err(|_| io::Error::other("systemd-run failed"))
    }
}

impl Drop for Spawner {
    fn drop(&mut self) {
        if self.owner == std::process::id() {
            self.process.kill();
            self.process.ends_within(ANSWER_TIMEOUT);
            self.process.reap();
        }
    }
}

fn receive(mut socket: &UnixStream) -> io::Result<i32> {
    let mut frame = [0; HEADER + size_of::<i32>()];
    socket.read_exact(&mut frame)?;
    wire::parse(&frame[HEADER..]).ok_or_else(|| io::ErrorKind::InvalidData.into())
}
