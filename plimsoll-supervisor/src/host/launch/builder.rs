//! The state of a launch, and the steps that a backend builds its wall from.

use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

use plimsoll_core::backend::Admitted;
use plimsoll_core::internal::retry_while_busy;
use plimsoll_core::{Note, Result};

use super::resources::HostResources;
use crate::channel::Environment;
use crate::host::error::failed;
use crate::host::explain::watched;
use crate::host::monitor::limits::LimitMonitor;
use crate::host::process::log::Log;
use crate::host::process::program;
use crate::host::process::runtime::Runtime;
use crate::host::process::scope::{Delegation, Scope};
use crate::host::state::writers::Writers;
use crate::host::survey::Host;
use crate::wire::{Mount, NO_RSEQ, Plan};

const NAME: &str = "sandbox-init";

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
    pub(super) notes: Vec<Note>,
    pub(super) monitor: LimitMonitor,
    pub(super) to_monitor: Option<std::os::unix::net::UnixStream>,
    pub(super) writers: Writers,
    /// The files that a command writes to, to join its cgroup.
    pub(super) join_files: Vec<File>,
    /// The launcher's end of the socket for orders.
    pub(super) orders: Option<std::os::unix::net::UnixStream>,
    pub(super) python_file: Option<Arc<File>>,
    /// The names in the view that are not the sandbox's own, as an archive has them.
    pub(super) foreign_names: Vec<PathBuf>,
    pub(super) limits_cpus: bool,
    pub(super) has_sent_view: bool,
    pub(super) why_no_cgroup: Option<String>,
    pub(super) resources: HostResources,
    scope: OnceLock<Delegation>,
}

impl Launch {
    pub(super) fn new(host: &Arc<Host>, admitted: Admitted) -> Launch {
        Launch {
            host: host.clone(),
            plan: Plan {
                fail_in: host.fail_at,
                watched: admitted.explain().map(|_| watched()).unwrap_or_default(),
                ..Plan::default()
            },
            runtime_plan: None,
            ruleset: None,
            environment: Environment::default(),
            monitor: LimitMonitor::new(admitted.limits().clone()),
            git_settings: Vec::new(),
            notes: Vec::new(),
            to_monitor: None,
            writers: Writers::default(),
            join_files: Vec::new(),
            orders: None,
            python_file: None,
            foreign_names: Vec::new(),
            limits_cpus: false,
            has_sent_view: false,
            why_no_cgroup: None,
            resources: HostResources::default(),
            scope: OnceLock::new(),
            admitted,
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
        self.monitor.trusts_keepers = true;
        self.start_supervisor_with(&["--no-namespaces"], None)
    }

    fn start_supervisor_with(&mut self, arguments: &[&str], log: Option<&Log>) -> Result<()> {
        let (to_monitor, far) =
            self.step("make a socket for the monitor", |_| std::os::unix::net::UnixStream::pair())?;
        self.to_monitor = Some(to_monitor);
        let scope = self.scope().and_then(|scope| scope.ok());
        let start = |path: &Path| {
            let (stdout, stderr) =
                (OwnedFd::from(far.try_clone()?), log.map(Log::stream).transpose()?);
            Runtime::start(|stdin| match &scope {
                Some(scope) => {
                    let stderr =
                        stderr.map_or_else(|| File::create("/dev/null").map(OwnedFd::from), Ok)?;
                    scope.spawn(
                        [NAME].iter().chain(arguments).map(Into::into).collect(),
                        [stdin, stdout, stderr],
                    )
                }
                None => {
                    let mut command = Command::new(path);
                    command.arg0(NAME).args(arguments).stdin(stdin).stdout(stdout);
                    command.env_clear().env(NO_RSEQ.0, NO_RSEQ.1);
                    Ok(command.stderr(stderr.map_or(Stdio::null(), Stdio::from)).spawn()?.id())
                }
            })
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
        self.monitor.root = runtime.as_ref().map_or(0, Runtime::id);
        self.resources.parts().runtime = runtime;
        Ok(())
    }

    /// Where the supervisor and the cgroup go, if systemd has delegated that. It is the same for a whole launch.
    pub(super) fn scope(&self) -> Option<Delegation> {
        self.host.uses_scope.then(|| self.scope.get_or_init(Scope::get).clone())
    }

    /// The sandbox's own folder on the host, which is made on first use.
    pub fn folder(&mut self) -> Result<PathBuf> {
        if let Some(folder) = &self.resources.parts().folder {
            return Ok(folder.path().to_owned());
        }
        let name = format!("make a folder in {:?} (PLIMSOLL_STATE_DIR)", self.state_root());
        let folder = self.step(name, |launch| launch.host.state.make_folder())?;
        Ok(self.resources.parts().folder.insert(folder).path().to_owned())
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
        self.monitor.processes()
    }
}
