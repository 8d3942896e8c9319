//! Runs untrusted code behind a wall that you can demand, read and test.
//!
//! ```
//! use plimsoll::{Plimsoll, Request, Tier};
//!
//! # #[tokio::main] async fn main() -> plimsoll::Result<()> {
//! let sandbox = Plimsoll::new(Tier::Process); // the floor: below it, nothing runs
//! let result = sandbox.run(Request::new("sh").args(["-c", "echo $((6 * 7))"])).await?;
//! assert_eq!(result.stdout_text(), "42\n");
//! result.require(Tier::Process)?; // anyone downstream can check again
//! # Ok(()) }
//! ```
//!
//! What the code does, crashes and timeouts included, is an [`ExecutionResult`]. What goes wrong with
//! Plimsoll or with a request is an [`Error`], which says whether the code may have run.
//!
//! Each backend has a cargo feature of its name: `process`, `container`, `gvisor`, `firecracker` and `kubernetes`.
//! The last is off by default, and is used only if it is given to [`Builder::backend`].
//! The `image` feature adds the store of images, and `registry` lets it pull. `egress` adds network access
//! by allow-list. `assure` adds policies, the audit log, the acceptance test and exams. `terminal` adds
//! a filter and an emulator for what a command prints to its terminal.
//! Every call needs a Tokio runtime with I/O and time enabled. On other systems than Linux, each built-in
//! backend refuses.

#[cfg(feature = "options")]
#[doc(hidden)]
pub mod options;

use std::sync::Arc;

#[cfg(feature = "assure")]
pub use plimsoll_assure as assure;
#[cfg(feature = "container")]
pub use plimsoll_container::ContainerSandbox;
use plimsoll_core::Runner;
#[cfg(feature = "terminal")]
pub use plimsoll_core::terminal;
pub use plimsoll_core::{
    Boundary, Cell, Check, Child, CollectedFile, Command, Connection, Control, Controller,
    Controls, Danger, Enforcement, Entry, EntryKind, Error, ErrorKind, Evaluation, ExecutionResult,
    Explain, Fix, Floor, ForkOptions, Image, Job, Killer, Language, Lines, Network, NetworkRequest,
    Note, NoteKind, Observer, Output, PassedOver, Pool, PoolConfig, PortMapping, PublishedPort,
    Refusal, Request, Result, RichOutput, Sandbox, Script, Session, Setting, Snapshot, Spec, Stdin,
    Storage, Template, TerminalSize, Termination, Tier, Toolchain, Uncollected, Usage, backend,
};
#[cfg(feature = "egress")]
pub use plimsoll_egress as egress;
#[cfg(feature = "firecracker")]
pub use plimsoll_firecracker::{FirecrackerSandbox, GuestRecipe};
#[cfg(feature = "gvisor")]
pub use plimsoll_gvisor::GvisorSandbox;
#[cfg(feature = "image")]
pub use plimsoll_image as image;
#[cfg(feature = "kubernetes")]
pub use plimsoll_kubernetes::KubernetesSandbox;
#[cfg(feature = "process")]
pub use plimsoll_process::ProcessSandbox;

/// Runs code on the first backend that meets the floor and has the controls that a request needs.
///
/// Clones share their backends. Keep one for as long as you can: it remembers what it found out about
/// the host.
#[derive(Clone, Debug)]
pub struct Plimsoll(Runner);

/// Chooses the backends and observers of a [`Plimsoll`].
#[derive(Debug)]
#[must_use]
pub struct Builder {
    runner: Runner,
    has_backend: bool,
}

impl Plimsoll {
    /// Uses the [built-in backends](Plimsoll::built_in). A request can raise the floor, never lower it.
    pub fn new(floor: impl Into<Floor>) -> Plimsoll {
        Plimsoll::builder(floor).build()
    }

    /// Starts from this floor, to choose backends or add observers.
    ///
    /// ```
    /// # use plimsoll::{ErrorKind, Plimsoll, ProcessSandbox, Request, Tier};
    /// # #[tokio::main] async fn main() -> plimsoll::Result<()> {
    /// let sandbox = Plimsoll::builder(Tier::Kernel).backend(ProcessSandbox::new()).build();
    /// let refusal = sandbox.run(Request::new("true")).await.unwrap_err();
    /// assert!(refusal.kind() == ErrorKind::FloorNotMet && !refusal.may_have_run());
    /// # Ok(()) }
    /// ```
    pub fn builder(floor: impl Into<Floor>) -> Builder {
        Builder { runner: Runner::new(floor), has_backend: false }
    }

    /// The backends that cargo features have enabled, in the order in which they are tried. The
    /// weakest wall is the last resort. A cluster is never tried unasked.
    pub fn built_in() -> Vec<Arc<dyn Sandbox>> {
        vec![
            #[cfg(feature = "container")]
            Arc::new(ContainerSandbox::new()),
            #[cfg(feature = "gvisor")]
            Arc::new(GvisorSandbox::new()),
            #[cfg(feature = "firecracker")]
            Arc::new(FirecrackerSandbox::new()),
            #[cfg(feature = "process")]
            Arc::new(ProcessSandbox::new()),
        ]
    }

    /// Runs one command in a new sandbox. Dropping the future kills it.
    pub async fn run(&self, request: Request) -> Result<ExecutionResult> {
        self.0.run(request).await
    }

    /// Starts one command in a new sandbox, for streaming. The sandbox ends with the command.
    ///
    /// ```
    /// # use plimsoll::{Output, Plimsoll, Request, Tier};
    /// # #[tokio::main] async fn main() -> plimsoll::Result<()> {
    /// let mut child = Plimsoll::new(Tier::Process).spawn(Request::new("cat")).await?;
    /// let mut input = child.stdin().expect("it has not been taken");
    /// input.write("ping").await?;
    /// assert_eq!(child.read().await, Some(Output::Stdout(b"ping".into())));
    /// drop(input);
    /// assert!(child.wait().await.success());
    /// # Ok(()) }
    /// ```
    pub async fn spawn(&self, request: Request) -> Result<Child> {
        self.0.spawn(request).await
    }

    /// Runs a snippet of Python, JavaScript or shell in a new sandbox. Dropping the future kills it.
    ///
    /// ```
    /// # use plimsoll::{Cell, Plimsoll, Spec, Tier};
    /// # #[tokio::main] async fn main() -> plimsoll::Result<()> {
    /// let answer = Plimsoll::new(Tier::Process).eval(Spec::new(), Cell::python("6 * 7")).await?;
    /// assert_eq!(answer.value.as_deref(), Some("42"));
    /// # Ok(()) }
    /// ```
    pub async fn eval(&self, spec: Spec, cell: Cell) -> Result<Evaluation> {
        self.0.eval(spec, cell).await
    }

    /// Opens a sandbox for several commands and cells.
    ///
    /// ```
    /// # use plimsoll::{Cell, Command, Plimsoll, Spec, Tier};
    /// # #[tokio::main] async fn main() -> plimsoll::Result<()> {
    /// let session = Plimsoll::new(Tier::Process).session(Spec::new()).await?;
    /// session.write_file("n.txt", "6").await?;
    /// session.eval(Cell::python("n = int(open('n.txt').read())")).await?;
    /// session.run(Command::new("rm").arg("n.txt")).await?;
    /// assert_eq!(session.eval(Cell::python("n * 7")).await?.value.as_deref(), Some("42"));
    /// session.close().await?;
    /// # Ok(()) }
    /// ```
    pub async fn session(&self, spec: Spec) -> Result<Session> {
        self.0.session(spec).await
    }

    /// Waits until the sandboxes of finished runs are gone, and dropped commands are in the audit log.
    ///
    /// When a run returns, all of its processes have ended. Its sandbox is removed just after, and a
    /// runtime that is dropped waits for that. So this is needed only before `std::process::exit`.
    pub async fn drain(&self) {
        self.0.drain().await;
    }

    /// Keeps sandboxes of this spec ready for this value and its clones. It returns once the pool is full.
    ///
    /// ```
    /// # use plimsoll::{Plimsoll, PoolConfig, Request, Spec, Tier};
    /// # #[tokio::main] async fn main() -> plimsoll::Result<()> {
    /// let sandbox = Plimsoll::new(Tier::Process);
    /// let pool = sandbox.pool(Spec::new(), PoolConfig::new(2)).await?;
    /// assert_eq!(pool.ready(), 2);
    /// assert!(sandbox.run(Request::new("true")).await?.success()); // it takes one of them
    /// # Ok(()) }
    /// ```
    pub async fn pool(&self, spec: Spec, config: PoolConfig) -> Result<Pool> {
        self.0.pool(spec, config).await
    }

    /// Imports these Python modules once, in a sandbox of this spec. Each run of the template gets a new copy.
    ///
    /// ```
    /// # use plimsoll::{Cell, Plimsoll, Spec, Tier};
    /// # #[tokio::main] async fn main() -> plimsoll::Result<()> {
    /// # if cfg!(not(target_arch = "x86_64")) { return Ok(()) }
    /// let template = Plimsoll::new(Tier::Process).template(Spec::new(), ["statistics"]).await?;
    /// let answer = template.eval(Cell::python("statistics.mean([41, 43])")).await?;
    /// assert_eq!(answer.value.as_deref(), Some("42"));
    /// # Ok(()) }
    /// ```
    pub async fn template(
        &self,
        spec: Spec,
        imports: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Template> {
        self.0.template(spec, imports).await
    }

    /// Launches an empty sandbox on each backend, whatever the floor, and reports what it showed.
    pub async fn check(&self) -> Vec<Check> {
        self.0.check().await
    }
}

impl AsRef<Runner> for Plimsoll {
    fn as_ref(&self) -> &Runner {
        &self.0
    }
}

impl Builder {
    /// Adds a backend, to be tried after those already added. The built-in ones are then left out.
    pub fn backend(self, backend: impl Sandbox + 'static) -> Builder {
        Builder { runner: self.runner.backend(Arc::new(backend)), has_backend: true }
    }

    /// Adds an observer of every result and refusal.
    pub fn observer(self, observer: Arc<dyn Observer>) -> Builder {
        Builder { runner: self.runner.observer(observer), ..self }
    }

    /// Lets `open` sandboxes be in use at once, and `queued` more requests wait for a place.
    ///
    /// Any further one fails with [`ErrorKind::Capacity`]. The defaults are 1024 and 4096. A session
    /// holds its place until it ends. Idle pooled sandboxes do not count.
    pub fn capacity(self, open: usize, queued: usize) -> Builder {
        Builder { runner: self.runner.capacity(open, queued), ..self }
    }

    /// Holds every request to the class that it names in this policy, and logs it.
    ///
    /// ```
    /// # use plimsoll::{Plimsoll, Request, Tier};
    /// # #[tokio::main] async fn main() -> plimsoll::Result<()> {
    /// use plimsoll::assure::{Policy, Verifier};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("policy.toml");
    /// # std::fs::write(&path, Policy::STARTER).unwrap();
    /// let policy = Policy::load(path)?;
    /// let sandbox = Plimsoll::builder(Tier::Process).policy(&policy).build();
    /// sandbox.run(Request::new("true").class("marketing-copy")).await?;
    /// assert_eq!(Verifier::new(Tier::Process).check_file(policy.audit_log())?.runs, 1);
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "assure")]
    pub fn policy(self, policy: &assure::Policy) -> Builder {
        Builder { runner: policy.govern(self.runner), ..self }
    }

    /// Finishes. No backend is looked at until a request needs it.
    pub fn build(self) -> Plimsoll {
        let defaults = if self.has_backend { Vec::new() } else { Plimsoll::built_in() };
        Plimsoll(defaults.into_iter().fold(self.runner, Runner::backend))
    }
}
