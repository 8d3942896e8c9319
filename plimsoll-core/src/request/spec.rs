use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::defaults::Defaults;
use super::explain::Explain;
use super::grant::Access;
use super::image::Image;
use super::labels::Labels;
use super::lifetimes::Lifetimes;
use super::limits::Limits;
use super::network::Network;
use super::port::PortMapping;
use super::snapshot::Snapshot;
use super::toolchain::Toolchain;
use crate::isolation::{Danger, Floor, Tier};

/// What a sandbox is: its floor, its grants and its limits.
///
/// Nothing is checked until it is used. Relative paths are the calling process's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    pub(crate) floor: Floor,
    pub(crate) class: Option<String>,
    pub(crate) labels: Labels,
    pub(crate) image: Option<Image>,
    pub(crate) writable_root: bool,
    pub(crate) snapshot: Option<Snapshot>,
    pub(crate) grants: Vec<(PathBuf, Access)>,
    /// Real paths that are hidden only if they would be in view.
    pub(crate) withheld: Arc<BTreeSet<PathBuf>>,
    /// Where the one command of a request starts.
    pub(crate) command_cwd: Option<PathBuf>,
    pub(crate) python: Option<PathBuf>,
    pub(crate) project: Option<PathBuf>,
    pub(crate) toolchains: BTreeSet<Toolchain>,
    pub(crate) explain: Option<Explain>,
    pub(crate) limits: Limits,
    pub(crate) dangers: BTreeSet<Danger>,
    pub(crate) network: Option<Network>,
    pub(crate) publish: Vec<PortMapping>,
    pub(crate) scratch_on_disk: bool,
    pub(crate) defaults: Defaults,
    pub(crate) lifetimes: Lifetimes,
}

impl Spec {
    /// A sandbox with the default view and limits, and no grants.
    pub fn new() -> Spec {
        Spec {
            floor: Tier::Process.into(),
            class: None,
            labels: Labels::new(),
            image: None,
            writable_root: false,
            snapshot: None,
            grants: Vec::new(),
            withheld: Arc::default(),
            command_cwd: None,
            python: None,
            project: None,
            toolchains: BTreeSet::new(),
            explain: None,
            limits: Limits::default(),
            dangers: BTreeSet::new(),
            network: None,
            publish: Vec::new(),
            scratch_on_disk: false,
            defaults: Defaults::default(),
            lifetimes: Lifetimes::default(),
        }
    }

    /// Raises the floor. A lower floor than the one in force changes nothing.
    #[must_use]
    pub fn floor(mut self, floor: impl Into<Floor>) -> Spec {
        self.floor = self.floor.raised_to(&floor.into());
        self
    }

    /// Names the class of workload, for the record.
    #[must_use]
    pub fn class(mut self, name: impl Into<String>) -> Spec {
        self.class = Some(name.into());
        self
    }

    /// Adds a label, such as whose work it is, to each result and to the audit log. The code does not see it.
    ///
    /// There may be 32. A name has up to 63 ASCII letters, digits and `._-/`, and a value is one line of up to 256
    /// bytes. A pool serves its spec with any labels.
    #[must_use]
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Spec {
        self.labels.insert(name.into(), value.into());
        self
    }

    /// Shows the code this image's files and variables, instead of the host's programs.
    #[must_use]
    pub fn image(mut self, image: Image) -> Spec {
        self.image = Some(image);
        self
    }

    /// Lets the code change the image's files, as package managers do. The image itself stays as it is.
    ///
    /// The changes count against [`disk`](Spec::disk), and end with the sandbox unless they are saved.
    #[must_use]
    pub fn writable_root(mut self) -> Spec {
        self.writable_root = true;
        self
    }

    /// Runs every command, cell and file request as this user. See [`Command::user`](crate::Command::user).
    #[must_use]
    pub fn user(mut self, name: impl Into<String>) -> Spec {
        self.defaults.user = Some(name.into());
        self
    }

    /// Starts with this snapshot's files, on its image. Grants, limits and the network come from this spec.
    #[must_use]
    pub fn snapshot(mut self, snapshot: Snapshot) -> Spec {
        self.snapshot = Some(snapshot);
        self
    }

    /// Lets the code read a host folder or file, at the same path.
    #[must_use]
    pub fn read_only(self, path: impl Into<PathBuf>) -> Spec {
        self.grant(path.into(), Access::ReadOnly)
    }

    /// Lets the code read and change a host folder or file, at the same path.
    #[must_use]
    pub fn writable(self, path: impl Into<PathBuf>) -> Spec {
        self.grant(path.into(), Access::Writable)
    }

    /// Makes a path inside a grant look empty, or every path that a glob matches at launch.
    ///
    /// `*` stays within one name, and `**` crosses folders. A relative path is hidden both under the
    /// calling process's folder and under [`cwd`](Spec::cwd). If nothing matches, results have a note.
    #[must_use]
    pub fn hide(self, path: impl Into<PathBuf>) -> Spec {
        self.grant(path.into(), Access::Hidden)
    }

    /// Grants a Python interpreter or virtual environment with its base install, first on `PATH`.
    #[must_use]
    pub fn python(mut self, interpreter: impl Into<PathBuf>) -> Spec {
        self.python = Some(interpreter.into());
        self
    }

    /// Lets the code work on the project in this host folder.
    ///
    /// The folder is writable, and commands start in it with a timeout of 30 minutes. Git gets the caller's name and
    /// address, and a linked worktree's repository. What would run on the host later, such as `.git/hooks` and
    /// `.git/config`, is read-only, and the usual secret files are hidden. A grant that names one of those paths wins.
    /// The first result has a [note](crate::NoteKind::CHOSEN) on what was chosen.
    #[must_use]
    pub fn project(mut self, folder: impl Into<PathBuf>) -> Spec {
        self.project = Some(folder.into());
        self
    }

    /// Grants the calling process's own toolchain, without its credentials, and puts it on `PATH`.
    ///
    /// Without a [network](Spec::network), it works offline from the caller's package cache, which stays read-only.
    #[must_use]
    pub fn toolchain(mut self, toolchain: Toolchain) -> Spec {
        self.toolchains.insert(toolchain);
        self
    }

    /// Gives the result of a failed command [notes](crate::Note) on the paths, hosts and system calls that the wall
    /// denied it. Each system call is traced, which slows the code down.
    #[must_use]
    pub fn explain(mut self, reader: Explain) -> Spec {
        self.explain = Some(reader);
        self
    }

    /// Lets the code reach these hosts and services, through a gateway in the host.
    #[must_use]
    pub fn network(mut self, network: impl Into<Network>) -> Spec {
        self.network = Some(network.into());
        self
    }

    /// Listens on the host for a port of the sandbox, from its start to its end.
    ///
    /// See [`Session::publish`](crate::Session::publish).
    #[must_use]
    pub fn publish(mut self, mapping: impl Into<PortMapping>) -> Spec {
        self.publish.push(mapping.into());
        self
    }

    /// Sets a variable for every command and cell.
    #[must_use]
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Spec {
        self.defaults.env.insert(name.into(), value.into());
        self
    }

    /// Starts every command and cell in this folder of the sandbox.
    #[must_use]
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Spec {
        self.defaults.cwd = Some(folder.into());
        self
    }

    /// Closes a session that has had no call for this long. The default is 30 minutes.
    #[must_use]
    pub fn idle_timeout(mut self, time: Duration) -> Spec {
        self.lifetimes.idle = Some(time);
        self
    }

    /// Closes a session this long after it was opened. The default is 24 hours.
    #[must_use]
    pub fn lifetime(mut self, time: Duration) -> Spec {
        self.lifetimes.total = Some(time);
        self
    }

    /// Limits the resident memory of all processes together. The default is 1 GiB.
    #[must_use]
    pub fn memory(mut self, bytes: u64) -> Spec {
        self.limits.memory = Some(bytes);
        self
    }

    /// Limits processes and threads together. The default is 256.
    #[must_use]
    pub fn tasks(mut self, count: u32) -> Spec {
        self.limits.tasks = Some(count);
        self
    }

    /// Limits scratch space: the working folder, `HOME` and `TMPDIR`. The default is 1 GiB.
    #[must_use]
    pub fn disk(mut self, bytes: u64) -> Spec {
        self.limits.disk = Some(bytes);
        self
    }

    /// Keeps scratch space on the host's disk, where it does not count against the limit on memory.
    ///
    /// [`disk`](Spec::disk) bounds it. Each result says how, in its `disk` control and its `scratch` evidence.
    #[must_use]
    pub fn scratch_on_disk(mut self) -> Spec {
        self.scratch_on_disk = true;
        self
    }

    /// Limits the CPU time of all processes together, over the sandbox's life.
    #[must_use]
    pub fn cpu_time(mut self, time: Duration) -> Spec {
        self.limits.cpu_time = Some(time);
        self
    }

    /// Limits how many CPUs the sandbox keeps busy. A fraction needs a cgroup.
    #[must_use]
    pub fn cpus(mut self, count: f64) -> Spec {
        // The cast saturates, and takes NaN to 0, so validation sees every bad value.
        self.limits.millicpus = Some((count * 1000.0).round() as u32);
        self
    }

    /// Opts in to something that weakens the wall.
    #[must_use]
    pub fn danger(mut self, danger: Danger) -> Spec {
        self.dangers.insert(danger);
        self
    }

    /// Whether resolving it has to look at the host's files.
    pub(crate) fn names_paths(&self) -> bool {
        !(self.grants.is_empty() && self.withheld.is_empty() && self.toolchains.is_empty())
            || self.python.is_some()
            || self.project.is_some()
    }

    fn grant(mut self, path: PathBuf, access: Access) -> Spec {
        self.grants.push((path, access));
        self
    }
}

impl Default for Spec {
    fn default() -> Spec {
        Spec::new()
    }
}
