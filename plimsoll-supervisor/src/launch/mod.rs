//! One launch, from the first folder to an open channel. Whatever fails, nothing is left.

mod limits;

use std::fmt::Display;
use std::io::{self, IoSlice, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use plimsoll_core::backend::{Admitted, Instance};
use plimsoll_core::{Boundary, Error, ErrorKind, Result};

use crate::channel::{Incoming, Remote};
use crate::meter::Meter;
use crate::remains::Remains;
use crate::runtime::Runtime;
use crate::wire::{self, Failure, Plan, Report, Sight};
use crate::{Environment, Host, obstacle, program};

/// How long a sandbox gets to come up.
const PATIENCE: Duration = Duration::from_secs(25);

/// What one backend does in a launch.
pub trait Raise: Send + 'static {
    /// Starts the supervisor, and fills in the plan. It may block.
    fn prepare(&mut self, launch: &mut Launch) -> Result<()>;

    /// Compares what the sandbox saw with the host, and says which wall that is.
    fn observe(&self, launch: &Launch, sight: &Sight) -> Result<Boundary>;

    /// A better error than `general` for a step that failed, or for a sandbox that never answered.
    fn explain(&self, _launch: &Launch, _failure: Option<&Failure>, general: Error) -> Error {
        general
    }
}

/// A sandbox that is being set up.
#[derive(Debug)]
pub struct Launch {
    /// The machine.
    pub host: Arc<Host>,
    /// What is asked for.
    pub admitted: Admitted,
    /// What the supervisor will apply.
    pub plan: Plan,
    /// The Landlock ruleset, if the plan has one.
    pub ruleset: Option<OwnedFd>,
    /// What each command starts with.
    pub environment: Environment,
    meter: Meter,
    entrances: Vec<std::fs::File>,
    limits_cpus: bool,
    why_no_cgroup: Option<String>,
    remains: Remains,
}

impl Launch {
    /// Raises a wall, and observes it.
    pub async fn open(
        host: &Arc<Host>,
        admitted: Admitted,
        mut wall: impl Raise,
    ) -> Result<Box<dyn Instance>> {
        let mut launch = Launch {
            host: host.clone(),
            plan: Plan { fail_in: host.fail_at, ..Plan::default() },
            ruleset: None,
            environment: Environment::default(),
            meter: Meter::new(admitted.limits().clone()),
            entrances: Vec::new(),
            limits_cpus: false,
            why_no_cgroup: None,
            remains: Remains::default(),
            admitted,
        };
        let prepared = off_executor(move || {
            let channel = wall.prepare(&mut launch).and_then(|()| launch.send_plan());
            Ok((wall, launch, channel))
        });
        let (wall, launch, channel) = prepared.await.map_err(Error::nothing_ran)?;

        let greeting = async {
            let (from, to) = tokio::net::UnixStream::from_std(channel?)
                .map_err(|cause| failed("listen to the sandbox", cause))?
                .into_split();
            let mut from = Incoming::new(from);
            Ok((tokio::time::timeout(PATIENCE, from.next()).await, from, to))
        };
        let observed = greeting.await.and_then(|(report, from, to)| match report {
            Ok(Some(Report::Ready { sight })) => Ok((wall.observe(&launch, &sight)?, from, to)),
            Ok(Some(Report::Failed { failure })) => {
                Err(wall.explain(&launch, Some(&failure), obstacle::failed(&failure)))
            }
            silence => {
                let what = if silence.is_ok() { "ended before it was ready" } else { "hung" };
                let general = Error::new(ErrorKind::SetupFailed, format!("the sandbox {what}"));
                Err(wall.explain(&launch, None, general))
            }
        });
        let Launch { environment, meter, remains, .. } = launch;
        match observed {
            Ok((boundary, from, to)) => {
                Ok(Box::new(Remote::new(from, to, boundary, environment, meter, remains)))
            }
            Err(error) => {
                // The first failure is the one to report.
                let _ = remains.remove().await;
                Err(error.nothing_ran())
            }
        }
    }

    /// Carries out one named step. `name` is worded to follow "cannot".
    pub fn step<T>(
        &mut self,
        name: impl Display,
        work: impl FnOnce(&mut Launch) -> io::Result<T>,
    ) -> Result<T> {
        let left = self.plan.fail_in;
        self.plan.fail_in = left.and_then(|left| left.checked_sub(1));
        let injected = io::Error::from_raw_os_error(libc::EIO);
        if left == Some(0) { Err(injected) } else { work(self) }
            .map_err(|cause| failed(name, cause))
    }

    /// Starts the supervisor directly on the host's kernel. It waits for the plan.
    pub fn start_supervisor(&mut self) -> Result<()> {
        let start = |path: &Path| {
            let mut command = Command::new(path);
            command.arg0("sandbox-init").env_clear().stdout(Stdio::null()).stderr(Stdio::null());
            Runtime::start(command)
        };
        let mut runtime = self.step("start the supervisor", |_| {
            match program::in_memory().and_then(|path| start(&path)) {
                // `vm.memfd_noexec`, or a security module, can forbid programs in memory.
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(None),
                started => started.map(Some),
            }
        })?;
        if runtime.is_none() {
            let path = self.write_supervisor()?;
            runtime =
                Some(self.step("start the supervisor from a file", |_| {
                    retry_while_busy(|| start(&path))
                })?);
        }
        self.meter.root = runtime.as_ref().map_or(0, Runtime::id);
        self.remains.parts().runtime = runtime;
        Ok(())
    }

    /// The sandbox's own folder on the host, which is made on first use.
    pub fn folder(&mut self) -> Result<PathBuf> {
        if let Some(folder) = &self.remains.parts().folder {
            return Ok(folder.path().to_owned());
        }
        let name = format!("make a folder in {:?} (PLIMSOLL_STATE_DIR)", self.state_root());
        let folder = self.step(name, |launch| launch.host.state.make_folder())?;
        Ok(self.remains.parts().folder.insert(folder).path().to_owned())
    }

    /// The folder that holds the folders of all of this user's sandboxes.
    pub fn state_root(&self) -> &Path {
        self.host.state.path()
    }

    /// Puts the supervisor's executable into the sandbox's folder.
    pub fn write_supervisor(&mut self) -> Result<PathBuf> {
        let path = self.folder()?.join("supervisor");
        self.step("write the supervisor to a file", |_| program::write_to(&path))?;
        Ok(path)
    }

    fn send_plan(&mut self) -> Result<UnixStream> {
        self.step("send the plan to the supervisor", |launch| {
            let parts = launch.remains.parts();
            let mut channel = parts.runtime.as_ref().ok_or(io::ErrorKind::NotConnected)?.channel();
            let (entrances, ruleset) =
                (std::mem::take(&mut launch.entrances), launch.ruleset.take());
            launch.plan.wall.cgroups = entrances.len() as u32;
            let mut fds: Vec<_> = entrances.iter().map(AsRawFd::as_raw_fd).collect();
            fds.extend(ruleset.as_ref().map(AsRawFd::as_raw_fd));

            let mut bytes = Vec::new();
            wire::frame(&launch.plan, &mut bytes);
            if bytes.len() > wire::LONGEST_FRAME {
                return Err(io::Error::other(
                    "there are too many grants: grant their parent folder",
                ));
            }
            channel.set_write_timeout(Some(PATIENCE))?;
            let rights = [ControlMessage::ScmRights(&fds)];
            let (pieces, rights) = ([IoSlice::new(&bytes)], &rights[..fds.len().min(1)]);
            // If the supervisor is gone, reading finds that out, and its backend can say why.
            let sent =
                sendmsg::<()>(channel.as_raw_fd(), &pieces, rights, MsgFlags::MSG_NOSIGNAL, None);
            if let Ok(count) = sent {
                channel.write_all(&bytes[count..])?;
            }
            channel.set_nonblocking(true)?;
            channel.try_clone()
        })
    }
}

/// Refuses a sandbox that does not show one of the signs of its wall.
pub fn confirm<'a>(signs: impl IntoIterator<Item = (bool, &'a str)>) -> Result<()> {
    match signs.into_iter().find(|(shown, _)| !shown) {
        None => Ok(()),
        Some((_, lack)) => {
            Err(Error::new(ErrorKind::FloorNotMet, format!("at launch, {lack}")).nothing_ran())
        }
    }
}

/// The signs that every wall shows.
pub fn confirm_confined(sight: &Sight, uid: u32) -> Result<()> {
    confirm([
        (sight.uid == uid, "the code would have run as another user than planned"),
        (sight.capabilities == 0, "the code would have had capabilities"),
        (sight.no_new_privileges, "the code could have gained privileges"),
        (sight.filtered, "the seccomp filter was not in force"),
    ])
}

pub(crate) async fn off_executor<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let lost = |cause| Err(failed("do blocking work", io::Error::other(cause)));
    tokio::task::spawn_blocking(work).await.unwrap_or_else(lost)
}

fn failed(step: impl Display, cause: io::Error) -> Error {
    Error::new(ErrorKind::SetupFailed, format!("cannot {step}: {cause}")).with_source(cause)
}

/// A process that another thread is spawning holds a file that was just written open for a moment.
fn retry_while_busy<T>(start: impl Fn() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..1000 {
        match start() {
            Err(cause) if cause.kind() == io::ErrorKind::ExecutableFileBusy => {}
            outcome => return outcome,
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    start()
}
