use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::audit::PendingAudit;
use super::cells::{CellExecution, Interpreter, Purpose, Reply, ReplySlot};
use super::child::{Child, CommandContext};
use super::expiry::Expiry;
use super::files::{WorkingFolder, check_fits};
use super::job::Job;
use super::request_history::{RequestHistory, serve_gateway};
use super::teardown::TeardownTasks;
use crate::backend::{Instance, Process};
use crate::error::{Error, Result};
use crate::hooks::Observers;
use crate::isolation::Boundary;
use crate::launch::{Launched, Reserved, check_command};
use crate::os::{lock, random_id, run_blocking};
use crate::outcome::{Evaluation, ExecutionResult};
use crate::request::{Cell, Command, Entry, EntryKind, Language, Name};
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
    instance: Arc<dyn Instance>,
    backend: String,
    spec: Resolved,
    observers: Observers,
    teardown: TeardownTasks,
    expiry: Expiry,
    history: Arc<RequestHistory>,
    /// Python's and JavaScript's. A cell holds the lock while it runs.
    interpreters: [Arc<Mutex<Option<Interpreter>>>; 2],
    /// The gateway and the expiry timer, which end with the session.
    tasks: JoinSet<()>,
    pool_guard: Option<PoolGuard>,
    /// Whether a caller holds it, and so may run further commands.
    is_lasting: bool,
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
            Ok(self.start(validate_command(command, &self.observers)?).await?.keeping(busy))
        };
        self.observed(started.await).await
    }

    /// Starts a command in the background. Unless it has a timeout, it may last as long as the session.
    ///
    /// It does not keep the session from being idle.
    pub async fn background(&self, command: Command) -> Result<Job> {
        let started = async {
            let (_busy, timeout) = (self.expiry.busy()?, command.timeout);
            let command = validate_command(command, &self.observers)?;
            let mut child =
                self.start(command.timeout(timeout.unwrap_or(self.spec.lifetimes.total()))).await?;
            drop(child.stdin());
            Ok(Job::new(child))
        };
        self.observed(started.await).await
    }

    /// Runs a cell. Python and JavaScript keep their variables between cells, and across errors.
    ///
    /// The cells of one language take turns. Dropping the future interrupts the cell, as its timeout does.
    pub async fn eval(&self, cell: Cell) -> Result<Evaluation> {
        let evaluated = async {
            let _busy = self.expiry.busy()?;
            self.evaluate(
                cell.language,
                validate_command(cell.command()?, &self.observers)?,
                Purpose::Cell,
            )
            .await
        };
        self.observed(evaluated.await).await
    }

    /// Ends this language's interpreter, with its variables and the processes that its cells started.
    pub async fn reset(&self, language: Language) {
        if let Some(slot) = self.interpreters.get(language as usize)
            && let Some(interpreter) = slot.lock().await.take()
        {
            interpreter.end().await;
        }
    }

    /// Writes a file in the working folder, with any missing parent folders.
    pub async fn write_file(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.write(name.as_ref(), bytes.as_ref(), false).await
    }

    /// Like [`write_file`](Session::write_file), for a file that can be executed.
    pub async fn write_program(
        &self,
        name: impl AsRef<Path>,
        bytes: impl AsRef<[u8]>,
    ) -> Result<()> {
        self.write(name.as_ref(), bytes.as_ref(), true).await
    }

    /// Reads a regular file from the working folder. Links are not followed.
    pub async fn read_file(&self, name: impl AsRef<Path>) -> Result<Vec<u8>> {
        let (_busy, mut bytes) = (self.expiry.busy()?, Vec::new());
        self.working_folder()
            .get(&Name::of_file(name)?, self.spec.limits.disk(), &mut bytes)
            .await?;
        if let Some(audit) = self.observers.audit.clone() {
            run_blocking(move || audit.file_was_read()).await?;
        }
        Ok(bytes)
    }

    /// Lists one folder of the working folder, by name. `"."` is the working folder itself.
    pub async fn list(&self, folder: impl AsRef<Path>) -> Result<Vec<Entry>> {
        let _busy = self.expiry.busy()?;
        let mut entries = self.instance.list(&Name::new(folder)?).await?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// What was observed of this sandbox at its launch.
    pub fn boundary(&self) -> &Boundary {
        self.instance.boundary()
    }

    /// Kills all that runs, and returns once the sandbox and its files are gone. Later calls fail.
    pub async fn close(&self) -> Result<()> {
        let closed = self.instance.close().await;
        self.expiry.release_capacity();
        closed
    }

    pub(crate) fn new(
        sandbox: ReadySandbox,
        Reserved { spec, permit }: Reserved,
        observers: Observers,
        teardown: TeardownTasks,
    ) -> Session {
        let ReadySandbox { launched, interpreters, pool_guard } = sandbox;
        let instance = Arc::<dyn Instance>::from(launched.instance);
        let history = RequestHistory::new(observers.audit.clone());
        let mut tasks = JoinSet::new();
        if let Some(network) = &spec.network {
            tasks.spawn(serve_gateway(network, instance.clone(), history.clone()));
        }
        Session {
            instance,
            backend: launched.backend.name().into(),
            spec,
            observers,
            teardown,
            expiry: Expiry::new(permit),
            history,
            interpreters: interpreters.map(|one| Arc::new(one.into())),
            tasks,
            pool_guard,
            is_lasting: false,
        }
    }

    /// Starts the clocks of a session that a caller will hold.
    pub(crate) fn start_clocks(mut self) -> Session {
        self.tasks.spawn(self.expiry.watch(&self.instance, self.spec.lifetimes));
        self.is_lasting = true;
        self
    }

    /// Ends the interpreters and the gateway, of a sandbox whose one command has ended.
    pub(crate) async fn stop_helpers(&mut self) {
        self.reset(Language::Python).await;
        self.reset(Language::JavaScript).await;
        self.tasks.shutdown().await;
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

    /// Starts a command that has been validated.
    pub(crate) async fn start(&self, command: Command) -> Result<Child> {
        check_command(&command, self.boundary())?;
        let command = self.spec.defaults.apply(command);
        let (context, mut command) = self.announce(command).await?;
        let input = command.stdin.take();
        Child::start(&self.instance, &command, input, self.instance.spawn(&command), context).await
    }

    /// Runs the validated command of a cell.
    pub(crate) async fn evaluate(
        &self,
        language: Language,
        command: Command,
        purpose: Purpose,
    ) -> Result<Evaluation> {
        let Some(slot) = self.interpreters.get(language as usize) else {
            let result = self.start(command).await?.wait().await;
            return Ok(Reply::default().into_evaluation(result, true));
        };
        let mut slot = slot.clone().lock_owned().await;
        let (context, command) = self.announce(command).await?;
        let living = slot.take().filter(Interpreter::is_alive);
        let fresh = !living.as_ref().is_some_and(|interpreter| interpreter.is_used);
        let reply_slot = ReplySlot::default();
        let execution = async {
            let interpreter = match living {
                Some(interpreter) => interpreter,
                None => Interpreter::start(&*self.instance, language, &self.spec).await?,
            };
            let mark = random_id()?;
            let code = command.stdin.clone().unwrap_or_default();
            interpreter.process.begin_cell(command.get_timeout());
            let execution =
                CellExecution::begin(slot, interpreter, mark, code, purpose, reply_slot.clone());
            Ok(Box::new(execution) as Box<dyn Process>)
        };
        let child =
            Child::start(&self.instance, &command, command.stdin.clone(), execution, context)
                .await?;
        let result = child.wait().await;
        let mut evaluation = std::mem::take(&mut *lock(&reply_slot)).into_evaluation(result, fresh);
        evaluation.state_kept &= purpose == Purpose::Cell;
        Ok(evaluation)
    }

    /// Begins a command's record, and gives the policy its last word.
    async fn announce(&self, command: Command) -> Result<(CommandContext, Command)> {
        let Resolved { floor, class, notes, .. } = &self.spec;
        let mut result =
            ExecutionResult::begin(&self.backend, self.boundary(), floor.clone(), class.clone())?;
        result.notes.splice(..0, notes.iter().cloned());
        if self.pool_guard.is_some() {
            result.evidence.insert("launch".into(), "from a pool".into());
        }
        let (observers, history) = (self.observers.clone(), self.history.clone());
        let audit = PendingAudit { hook: None, background: self.teardown.clone() };
        let mut context =
            CommandContext { result, observers, audit, history, is_lasting: self.is_lasting };
        let Some(audit) = self.observers.audit.clone() else { return Ok((context, command)) };
        let announced = run_blocking(move || {
            context.audit.hook = Some(audit.start(&context.result, &command)?);
            Ok((context, command))
        });
        announced.await.map_err(Error::nothing_ran)
    }

    async fn observed<T>(&self, outcome: Result<T>) -> Result<T> {
        self.observers.report(&self.spec.floor, self.spec.class.as_deref(), outcome).await
    }

    async fn write(&self, name: &Path, mut bytes: &[u8], executable: bool) -> Result<()> {
        let (_busy, size) = (self.expiry.busy()?, bytes.len() as u64);
        check_fits(size, self.spec.limits.disk())?;
        let entry = Entry::new(Name::of_file(name)?, EntryKind::File { size, executable });
        self.working_folder().put(&entry, &mut bytes).await
    }
}

/// Validates a command, and holds it to its class.
pub(crate) fn validate_command(command: Command, observers: &Observers) -> Result<Command> {
    command.validate()?;
    match observers.audit.as_ref().map(|audit| audit.bounds()).transpose()?.flatten() {
        Some(bounds) => bounds.confine_command(command),
        None => Ok(command),
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("backend", &self.backend)
            .field("boundary", self.boundary())
            .finish_non_exhaustive()
    }
}
