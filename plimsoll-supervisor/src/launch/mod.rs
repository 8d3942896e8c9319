//! One launch, from the first folder to an open channel. Whatever fails, nothing is left.

mod handshake;
mod limits;

use std::fmt::Display;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use plimsoll_core::backend::{Admitted, Instance};
use plimsoll_core::internal::retry_while_busy;
pub use plimsoll_core::internal::run_blocking;
use plimsoll_core::{Boundary, Error, ErrorKind, Note, Result};

use tokio::net::UnixStream;

use crate::channel::{HostSide, MonitorLink, Remote};
use crate::meter::Meter;
use crate::remains::Remains;
use crate::runtime::Runtime;
use crate::wire::{Kernel, Mount, Observation, Plan};
use crate::writers::Writers;
use crate::{Environment, Host, Log, descriptors, program};

/// What one backend does in a launch.
pub trait Raise: Send + 'static {
    /// Whether the code's file locks stay behind this wall, unseen by the host's kernel.
    const HAS_PRIVATE_LOCKS: bool = false;

    /// Starts the supervisor, and fills in the plan. It may block.
    fn prepare(&mut self, launch: &mut Launch) -> Result<()>;

    /// Compares what the sandbox saw with the host, and says which wall that is.
    fn observe(&self, launch: &Launch, sight: &Observation) -> Result<Boundary>;

    /// Drives a runtime that has just been executed, if it makes a channel of its own.
    fn connect(
        &mut self,
        _launch: &Launch,
    ) -> impl Future<Output = Result<Option<UnixStream>>> + Send {
        async { Ok(None) }
    }

    /// Checks, from inside and from the host, whose kernel a runtime has started the supervisor on.
    fn greet(&mut self, _launch: &mut Launch, _kernel: &Kernel) -> Result<()> {
        Ok(())
    }

    /// A better error than `general` for a sandbox that never answered.
    fn explain(&self, general: Error) -> Error {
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
    /// The wall around the runtime, if the supervisor that applies `plan` runs behind one.
    pub runtime_plan: Option<Plan>,
    /// The Landlock ruleset, if the first plan has one.
    pub ruleset: Option<OwnedFd>,
    /// What each command starts with.
    pub environment: Environment,
    /// The steps that make the settings by which git leaves hidden files alone. Often there are none.
    pub git_settings: Vec<Mount>,
    pub(crate) notes: Vec<Note>,
    meter: Meter,
    to_monitor: Option<std::os::unix::net::UnixStream>,
    writers: Writers,
    entrances: Vec<std::fs::File>,
    limits_cpus: bool,
    has_sent_view: bool,
    why_no_cgroup: Option<String>,
    remains: Remains,
}

impl Launch {
    /// Raises a wall, and observes it.
    pub async fn open<W: Raise>(
        host: &Arc<Host>,
        admitted: Admitted,
        mut wall: W,
    ) -> Result<Box<dyn Instance>> {
        let mut launch = Launch {
            host: host.clone(),
            plan: Plan { fail_in: host.fail_at, ..Plan::default() },
            runtime_plan: None,
            ruleset: None,
            environment: Environment::default(),
            meter: Meter::new(admitted.limits().clone()),
            git_settings: Vec::new(),
            notes: Vec::new(),
            to_monitor: None,
            writers: Writers::default(),
            entrances: Vec::new(),
            limits_cpus: false,
            has_sent_view: false,
            why_no_cgroup: None,
            remains: Remains::default(),
            admitted,
        };
        let prepared = run_blocking(move || {
            launch.host.sweep();
            let channel = wall.prepare(&mut launch).and_then(|()| launch.send_plan());
            launch.writers =
                Writers::new(&launch.host.state, launch.admitted.grants(), W::HAS_PRIVATE_LOCKS);
            Ok((wall, launch, channel))
        });
        let (mut wall, mut launch, channel) = prepared.await.map_err(Error::nothing_ran)?;
        let observed = async {
            let observed = launch.shake_hands(&mut wall, channel?).await?;
            let monitor = launch.to_monitor.take().filter(|_| launch.meter.needs_monitor());
            let monitor = monitor.map(MonitorLink::new).transpose();
            Ok::<_, Error>((
                observed,
                monitor.map_err(|cause| failed("listen to the monitor", cause))?,
            ))
        };
        let observed = observed.await;
        let Launch { environment, meter, writers, remains, plan, .. } = launch;
        match observed {
            Ok(((boundary, from, to), monitor)) => {
                let host_side = HostSide { meter, monitor, writers, remains };
                let has_gateway = plan.gateway.is_some();
                Ok(Box::new(Remote::new(from, to, boundary, environment, host_side, has_gateway)))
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

    /// Starts the supervisor, for a plan that enters namespaces. It waits for that plan.
    pub fn start_supervisor(&mut self, log: Option<&Log>) -> Result<()> {
        self.start_supervisor_with(&[], log)
    }

    /// Starts the supervisor, for a plan that leaves it in the host's namespaces.
    pub fn start_supervisor_without_namespaces(&mut self) -> Result<()> {
        self.start_supervisor_with(&["--no-namespaces"], None)
    }

    fn start_supervisor_with(&mut self, arguments: &[&str], log: Option<&Log>) -> Result<()> {
        let (to_monitor, far) =
            self.step("make a socket for the monitor", |_| std::os::unix::net::UnixStream::pair())?;
        self.to_monitor = Some(to_monitor);
        let start = |path: &Path| {
            let mut command = Command::new(path);
            command.arg0("sandbox-init").args(arguments).env_clear();
            command.stdout(OwnedFd::from(far.try_clone()?));
            command.stderr(log.map_or(Ok(Stdio::null()), Log::stream)?);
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
    fn write_supervisor(&mut self) -> Result<PathBuf> {
        let path = self.folder()?.join("supervisor");
        self.step("write the supervisor to a file", |_| program::write_to(&path))?;
        Ok(path)
    }

    /// The host's ids of all processes of this sandbox.
    pub fn processes(&self) -> Vec<u32> {
        self.meter.processes()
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
pub fn confirm_confined(sight: &Observation, uid: u32) -> Result<()> {
    confirm([
        (sight.uid == uid, "the code would have run as another user than planned"),
        (sight.capabilities == 0, "the code would have had capabilities"),
        (sight.no_new_privileges, "the code could have gained privileges"),
        (sight.filtered, "the seccomp filter was not in force"),
    ])
}

/// The error for a host that lacks what a backend needs.
pub fn unavailable(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, why).nothing_ran()
}

/// The error for a step that failed. `step` is worded to follow "cannot".
pub fn failed(step: impl Display, cause: io::Error) -> Error {
    let error = match descriptors::are_lacking(&cause) {
        true => {
            Error::new(ErrorKind::Capacity, format!("cannot {step}: {cause}: {}", descriptors::FIX))
        }
        false => Error::new(ErrorKind::SetupFailed, format!("cannot {step}: {cause}")),
    };
    error.with_source(cause)
}
