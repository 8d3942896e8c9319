use std::fmt;
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::audit::PendingAudit;
use super::cells::Interpreter;
use super::child::{Child, CommandContext};
use super::expiry::Expiry;
use super::files::WorkingFolder;
use super::job::Job;
use super::job_table::JobTable;
use super::network::Forwarder;
use super::project_guard::{ProjectGuard, undo_redirects};
use super::request_history::{RequestHistory, serve_gateway};
use super::teardown::TeardownTasks;
use crate::backend::Instance;
use crate::backend::sandbox::Sandbox;
use crate::error::{Error, Result};
use crate::hooks::Observers;
use crate::isolation::{Boundary, Control, Enforcement, Note, NoteKind};
use crate::launch::{Launched, Launcher, Reserved, check_command, check_control};
use crate::os::{lock, run_blocking};
use crate::outcome::ExecutionResult;
use crate::request::{Command, Language, Spec, validate_user};
use crate::resolve::Resolved;

/// One sandbox that runs several commands and cells, in turn or side by side.
///
/// They share its files and its limits. Dropping the session kills all that runs in it, and so does the
/// end of its [idle](crate::Spec::idle_timeout) or [total](crate::Spec::lifetime) lifetime.
///
/// ```no_run
/// # use plimsoll_core::{Cell, Session};
/// # async fn example(session: Session) -> plimsoll_core::Result<()> {
/// session.write_file("data.txt", "6").await?;
/// session.eval(Cell::python("n = int(open('data.txt').read())")).await?;
/// assert_eq!(session.eval(Cell::python("n * 7")).await?.value.as_deref(), Some("42"));
/// # Ok(()) }
/// ```
pub struct Session {
    pub(super) instance: Arc<dyn Instance>,
    pub(super) backend: Arc<dyn Sandbox>,
    pub(super) spec: Resolved,
    pub(super) observers: Observers,
    pub(super) teardown: TeardownTasks,
    pub(super) expiry: Arc<Expiry>,
    history: Arc<RequestHistory>,
    /// One for each [`Language`]. A cell holds the lock while it runs.
    pub(super) interpreters: [Arc<Mutex<Option<Interpreter>>>; 3],
    pub(super) forwarders: Arc<std::sync::Mutex<Vec<Forwarder>>>,
    pub(super) jobs: Arc<JobTable>,
    /// The gateway and the expiry timer, which end with the session.
    tasks: Arc<std::sync::Mutex<JoinSet<()>>>,
    pool_guard: Option<Arc<PoolGuard>>,
    project_guard: Option<Arc<ProjectGuard>>,
    /// The notes for its first result alone.
    untold: Arc<std::sync::Mutex<Vec<Note>>>,
    /// Edits take turns, so that none undoes another.
    pub(super) edit_turn: Arc<Mutex<()>>,
    /// How it was launched, for its results, unless that was cold.
    pub(super) launch: Option<String>,
    /// What launches a copy of it. Only a session that a caller holds has it.
    pub(super) origin: Option<Arc<(Launcher, Spec)>>,
    /// Whether closing it closes the sandbox.
    is_owner: bool,
}

/// A sandbox that can become a session: just launched, or taken from a pool.
pub(crate) struct ReadySandbox {
    pub(crate) launched: Launched,
    /// Python's and JavaScript's, if a pool has started them.
    pub(crate) interpreters: [Option<Interpreter>; 2],
    pub(crate) pool_guard: Option<PoolGuard>,
}

/// Dropping it tells a pool that one of its sandboxes has been used.
pub(crate) type PoolGuard = Box<dyn Send + Sync>;

impl ReadySandbox {
    pub(crate) fn new(launched: Launched) -> ReadySandbox {
        ReadySandbox { launched, interpreters: [None, None], pool_guard: None }
    }
}

impl Session {
    /// Runs a command to its end. Dropping the future kills the command, not the session.
    pub async fn run(&self, command: Command) -> Result<ExecutionResult> {
        Ok(self.spawn(command).await?.wait().await)
    }

    /// Starts a command, for streaming or to run beside others.
    pub async fn spawn(&self, command: Command) -> Result<Child> {
        let started = async {
            let busy = self.expiry.busy()?;
            Ok(self.start(self.validate(command)?).await?.keeping(busy))
        };
        self.observed(started.await).await
    }

    /// Starts a command in the background. Unless it has a timeout, it may last as long as the session.
    ///
    /// It does not keep the session from being idle.
    pub async fn background(&self, command: Command) -> Result<Job> {
        let started = async {
            let _busy = self.expiry.busy()?;
            let child = self.start(self.validate_job(command.clone())?).await?;
            self.jobs.add(child, command, self.connector())
        };
        self.observed(started.await).await
    }

    /// The same sandbox, for commands, cells and files as this user. See [`Command::user`].
    ///
    /// The new handle has interpreters and a lasting shell of its own. Closing it ends only those. The sandbox is
    /// dropped with the last of its handles.
    ///
    /// ```no_run
    /// # async fn example(session: plimsoll_core::Session) -> plimsoll_core::Result<()> {
    /// session.as_user("root")?.write_file("/etc/motd", "hello").await?;
    /// # Ok(()) }
    /// ```
    pub fn as_user(&self, name: impl Into<String>) -> Result<Session> {
        let mut spec = self.spec.clone();
        validate_user(spec.defaults.user.insert(name.into()))?;
        self.allow_control(&Control::USERS)?;
        lock(&self.jobs.used).insert(Control::USERS);
        Ok(Session {
            instance: self.instance.clone(),
            backend: self.backend.clone(),
            spec,
            observers: self.observers.clone(),
            teardown: self.teardown.clone(),
            expiry: self.expiry.clone(),
            history: self.history.clone(),
            interpreters: Default::default(),
            forwarders: self.forwarders.clone(),
            jobs: self.jobs.clone(),
            tasks: self.tasks.clone(),
            pool_guard: self.pool_guard.clone(),
            project_guard: self.project_guard.clone(),
            untold: self.untold.clone(),
            edit_turn: self.edit_turn.clone(),
            launch: self.launch.clone(),
            origin: self.origin.clone(),
            is_owner: false,
        })
    }

    /// What was observed of this sandbox at its launch.
    pub fn boundary(&self) -> &Boundary {
        self.instance.boundary()
    }

    /// Kills all that runs, and returns once the sandbox, its files and its published ports are gone. Later calls fail.
    pub async fn close(&self) -> Result<()> {
        if !self.is_owner {
            for language in [Language::Python, Language::JavaScript, Language::Shell] {
                self.reset(language).await;
            }
            return Ok(());
        }
        let closed = self.instance.close().await;
        undo_redirects(self.spec.project.clone()).await;
        self.expiry.release_capacity();
        for forwarder in self.take_forwarders() {
            forwarder.stop().await;
        }
        closed
    }

    pub(crate) fn new(
        sandbox: ReadySandbox,
        Reserved { spec, permit }: Reserved,
        observers: Observers,
        teardown: TeardownTasks,
    ) -> Session {
        let ReadySandbox { launched, interpreters: [python, javascript], pool_guard } = sandbox;
        let instance = Arc::<dyn Instance>::from(launched.instance);
        let history = RequestHistory::new(observers.audit.clone());
        let mut tasks = JoinSet::new();
        if let Some(network) = &spec.network {
            tasks.spawn(serve_gateway(network, instance.clone(), history.clone()));
        }
        let source =
            spec.snapshot.as_ref().map(|snapshot| format!("from the snapshot {}", snapshot.id()));
        let source = source.or_else(|| spec.template.as_ref().map(|_| "from a template".into()));
        Session {
            untold: Arc::new([spec.choices.clone(), launched.notes].concat().into()),
            edit_turn: Arc::default(),
            instance,
            backend: launched.backend,
            spec,
            observers,
            teardown,
            expiry: Expiry::new(permit).into(),
            history,
            interpreters: [python, javascript, None].map(|one| Arc::new(one.into())),
            forwarders: Default::default(),
            jobs: Default::default(),
            tasks: Arc::new(tasks.into()),
            launch: source.or_else(|| pool_guard.as_ref().map(|_| "from a pool".into())),
            pool_guard: pool_guard.map(Arc::new),
            project_guard: None,
            origin: None,
            is_owner: true,
        }
    }

    /// Starts the clocks of a session that a caller will hold.
    pub(crate) fn start_clocks(mut self, origin: (Launcher, Spec)) -> Session {
        let (expired, project) =
            (self.expiry.watch(&self.instance, self.spec.lifetimes), self.spec.project.clone());
        self.project_guard = project.clone().map(|project| {
            ProjectGuard {
                instance: self.instance.clone(),
                project,
                teardown: self.teardown.clone(),
            }
            .into()
        });
        lock(&self.tasks).spawn(async move {
            expired.await;
            undo_redirects(project).await;
        });
        self.origin = Some(origin.into());
        self
    }

    /// Ends the interpreters, the published ports and the gateway, of a sandbox whose one command has ended.
    pub(crate) async fn stop_helpers(&mut self) {
        self.reset(Language::Python).await;
        self.reset(Language::JavaScript).await;
        for mut forwarder in self.take_forwarders() {
            forwarder.drain().await;
            forwarder.stop().await;
        }
        let mut tasks = std::mem::take(&mut *lock(&self.tasks));
        tasks.shutdown().await;
    }

    fn take_forwarders(&self) -> Vec<Forwarder> {
        std::mem::take(&mut *lock(&self.forwarders))
    }

    /// Closes a sandbox in which none of the code runs any more, without holding up the caller.
    pub(crate) fn close_in_background(self) {
        self.expiry.release_capacity();
        self.instance.retire();
        self.teardown.clone().start(async move { self.observers.closed(self.close().await) });
    }

    pub(crate) fn working_folder(&self) -> WorkingFolder<'_> {
        WorkingFolder { instance: &*self.instance, audit: self.observers.audit.as_deref() }
    }

    /// The command's user, if that owns other files than the default one does.
    pub(crate) fn real_user<'a>(&'a self, command: &'a Command) -> Option<&'a str> {
        let separate = self.boundary().controls().get(&Control::SEPARATE_USERS);
        let user = command.user.as_ref().or(self.spec.defaults.user.as_ref());
        user.filter(|_| separate != Enforcement::Absent).map(String::as_str)
    }

    /// Starts a command that has been validated.
    pub(crate) async fn start(&self, command: Command) -> Result<Child> {
        check_command(&command, self.boundary())?;
        let command = self.spec.complete(command);
        let (context, mut command) = self.announce(command).await?;
        let input = command.stdin.take();
        Child::start(&self.instance, &command, input, self.instance.spawn(&command), context).await
    }

    /// Begins a command's record, and gives the policy its last word.
    pub(super) async fn announce(&self, mut command: Command) -> Result<(CommandContext, Command)> {
        let Resolved { floor, class, notes, .. } = &self.spec;
        let mut result = ExecutionResult::begin(
            self.backend.name(),
            self.boundary(),
            floor.clone(),
            class.clone(),
        )?;
        result.labels.clone_from(&self.spec.labels);
        result.notes.splice(..0, notes.iter().cloned());
        result.notes.splice(..0, std::mem::take(&mut *lock(&self.untold)));
        result.evidence.extend(self.launch.clone().map(|how| ("launch".into(), how)));
        result.evidence.extend(
            self.spec.template.as_ref().map(|template| ("template".into(), template.describe())),
        );
        command.user = command.user.or_else(|| self.spec.defaults.user.clone());
        result.user = command.user.clone();
        if result.user.is_some()
            && result.controls.get(&Control::SEPARATE_USERS) == Enforcement::Absent
        {
            let text = "users are only pretence on this tier: each owns every file, and a change of owner or of \
                        user does nothing. The kernel and vm tiers have real ones";
            result.notes.push(Note::new(NoteKind::USERS_PRETENDED, text));
        }
        let (observers, history) = (self.observers.clone(), self.history.clone());
        let audit = PendingAudit { hook: None, background: self.teardown.clone() };
        let (limits, project) = (self.spec.limits.clone(), self.spec.project.clone());
        let command = self.spec.with_timeout(command);
        let mut context = CommandContext {
            result,
            observers,
            audit,
            history,
            is_lasting: self.origin.is_some(),
            limits,
            project,
        };
        let Some(audit) = self.observers.audit.clone() else { return Ok((context, command)) };
        let announced = run_blocking(move || {
            context.audit.hook = Some(audit.start(&context.result, &command)?);
            Ok((context, command))
        });
        announced.await.map_err(Error::nothing_ran)
    }

    /// Validates a command, and remembers what it needs, since it may leave processes that a fork would copy.
    pub(super) fn validate(&self, command: Command) -> Result<Command> {
        let command = validate_command(command, &self.observers)?;
        lock(&self.jobs.used).extend(command.needed_controls());
        Ok(command)
    }

    pub(super) fn validate_job(&self, command: Command) -> Result<Command> {
        let timeout = command.timeout.unwrap_or(self.spec.lifetimes.total());
        Ok(self.validate(command)?.timeout(timeout))
    }

    /// Holds the use of an ability to the sandbox's controls and its class.
    pub(super) fn allow_control(&self, control: &Control) -> Result<()> {
        check_control(control, self.boundary())?;
        self.observers.bounds()?.map_or(Ok(()), |bounds| bounds.allow_control(control))
    }

    pub(super) async fn observed<T>(&self, outcome: Result<T>) -> Result<T> {
        self.observers.report(&self.spec.floor, self.spec.class.as_deref(), outcome).await
    }
}

/// Validates a command, and holds it to its class.
pub(crate) fn validate_command(command: Command, observers: &Observers) -> Result<Command> {
    command.validate()?;
    match observers.bounds()? {
        Some(bounds) => bounds.confine_command(command),
        None => Ok(command),
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("backend", &self.backend.name())
            .field("boundary", self.boundary())
            .finish_non_exhaustive()
    }
}
