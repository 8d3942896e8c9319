use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::task::JoinSet;

use crate::admission::{self, Launched, Resolved};
use crate::audit::PendingAudit;
use crate::cells::{Interpreter, Purpose, Reply, Tray, Turn};
use crate::child::Opening;
use crate::files::{Entry, EntryKind, Name};
use crate::intake::Entered;
use crate::internal::{lock, random_id, run_blocking};
use crate::lease::Lease;
use crate::network::Traffic;
use crate::observer::Observers;
use crate::pool::Ticket;
use crate::removals::Removals;
use crate::sandbox::{Instance, Process};
use crate::{
    Boundary, Cell, Child, Command, Error, Evaluation, ExecutionResult, Job, Language, Result,
};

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
    removals: Removals,
    lease: Lease,
    traffic: Arc<Traffic>,
    /// Python's and JavaScript's. A cell holds the lock while it runs.
    seats: [Arc<Mutex<Option<Interpreter>>>; 2],
    /// The gateway and the lease, which end with the session.
    tasks: JoinSet<()>,
    /// If it came from a pool.
    ticket: Option<Ticket>,
    /// Whether a caller holds it, and so may run further commands.
    is_lasting: bool,
}

impl Session {
    /// Runs a command to its end. Dropping the future kills the command, not the session.
    pub async fn run(&self, command: Command) -> Result<ExecutionResult> {
        Ok(self.spawn(command).await?.wait().await)
    }

    /// Starts a command, for streaming or to run beside others.
    pub async fn spawn(&self, command: Command) -> Result<Child> {
        let started = async {
            let busy = self.lease.busy()?;
            Ok(self.start(settle(command, &self.observers)?).await?.keeping(busy))
        };
        self.observed(started.await).await
    }

    /// Starts a command in the background. Unless it has a timeout, it may last as long as the session.
    ///
    /// It does not keep the session from being idle.
    pub async fn background(&self, command: Command) -> Result<Job> {
        let started = async {
            let (_busy, timeout) = (self.lease.busy()?, command.timeout);
            let command = settle(command, &self.observers)?;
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
            let _busy = self.lease.busy()?;
            self.evaluate(cell.language, settle(cell.command()?, &self.observers)?, Purpose::Cell)
                .await
        };
        self.observed(evaluated.await).await
    }

    /// Ends this language's interpreter, with its variables and the processes that its cells started.
    pub async fn reset(&self, language: Language) {
        if let Some(seat) = self.seats.get(language as usize)
            && let Some(interpreter) = seat.lock().await.take()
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
        let (_busy, mut bytes) = (self.lease.busy()?, Vec::new());
        self.instance.get(&Name::of_file(name)?, self.spec.limits.disk(), &mut bytes).await?;
        if let Some(case) = self.observers.case.clone() {
            run_blocking(move || case.file_was_read()).await?;
        }
        Ok(bytes)
    }

    /// Lists one folder of the working folder, by name. `"."` is the working folder itself.
    pub async fn list(&self, folder: impl AsRef<Path>) -> Result<Vec<Entry>> {
        let _busy = self.lease.busy()?;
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
        self.lease.vacate();
        closed
    }

    pub(crate) fn new(
        launched: Launched,
        Entered { spec, place }: Entered,
        observers: &Observers,
        removals: &Removals,
        ticket: Option<Ticket>,
    ) -> Session {
        let Launched { backend, instance, interpreters, .. } = launched;
        let instance = observers.case.iter().fold(instance, |instance, case| case.watch(instance));
        let (instance, traffic) =
            (Arc::<dyn Instance>::from(instance), Traffic::new(observers.case.clone()));
        let (mut tasks, lease, seats) =
            (JoinSet::new(), Lease::new(place), interpreters.map(|one| Arc::new(one.into())));
        if let Some(network) = &spec.network {
            tasks.spawn(network.serve(instance.clone(), traffic.clone()));
        }
        let (backend, observers, removals) =
            (backend.name().into(), observers.clone(), removals.clone());
        Session {
            instance,
            backend,
            spec,
            observers,
            removals,
            lease,
            traffic,
            seats,
            tasks,
            ticket,
            is_lasting: false,
        }
    }

    /// Starts the clocks of a session that a caller will hold.
    pub(crate) fn leased(mut self) -> Session {
        self.tasks.spawn(self.lease.watch(&self.instance, self.spec.lifetimes));
        self.is_lasting = true;
        self
    }

    /// Ends the interpreters and the gateway, of a sandbox whose one command has ended.
    pub(crate) async fn quiesce(&mut self) {
        self.reset(Language::Python).await;
        self.reset(Language::JavaScript).await;
        self.tasks.shutdown().await;
    }

    /// Closes a sandbox in which none of the code runs any more, without holding up the caller.
    pub(crate) fn dismiss(self) {
        self.lease.vacate();
        self.instance.retire();
        self.removals.clone().start(async move { self.observers.closed(self.close().await) });
    }

    pub(crate) fn instance(&self) -> &dyn Instance {
        &*self.instance
    }

    /// Starts a command that has been settled.
    pub(crate) async fn start(&self, command: Command) -> Result<Child> {
        admission::check_command(&command, self.boundary())?;
        let command = self.spec.defaults.apply(command);
        let (opening, mut command) = self.announce(command).await?;
        let input = command.stdin.take();
        Child::start(&self.instance, &command, input, self.instance.spawn(&command), opening).await
    }

    /// Runs the settled command of a cell.
    pub(crate) async fn evaluate(
        &self,
        language: Language,
        command: Command,
        purpose: Purpose,
    ) -> Result<Evaluation> {
        let Some(seat) = self.seats.get(language as usize) else {
            return Ok(Evaluation::new(
                self.start(command).await?.wait().await,
                Reply::default(),
                true,
            ));
        };
        let mut seat = seat.clone().lock_owned().await;
        let (opening, command) = self.announce(command).await?;
        let (living, tray) = (seat.take().filter(Interpreter::is_alive), Tray::default());
        let fresh = !living.as_ref().is_some_and(|interpreter| interpreter.is_used);
        let turn = async {
            let interpreter = match living {
                Some(interpreter) => interpreter,
                None => Interpreter::start(&*self.instance, language, &self.spec).await?,
            };
            let order = (random_id()?, command.stdin.clone().unwrap_or_default(), purpose);
            interpreter.process.begin_cell(command.get_timeout());
            Ok(Box::new(Turn::begin(seat, interpreter, order, Arc::clone(&tray)))
                as Box<dyn Process>)
        };
        let result = Child::start(&self.instance, &command, command.stdin.clone(), turn, opening)
            .await?
            .wait()
            .await;
        let reply = std::mem::take(&mut *lock(&tray));
        let evaluation = Evaluation::new(result, reply, fresh);
        Ok(Evaluation {
            state_kept: evaluation.state_kept && purpose == Purpose::Cell,
            ..evaluation
        })
    }

    /// Begins a command's record, and gives the policy its last word.
    async fn announce(&self, command: Command) -> Result<(Opening, Command)> {
        let mut result = ExecutionResult::begin(&self.backend, self.boundary(), &self.spec)?;
        result
            .evidence
            .extend(self.ticket.as_ref().map(|_| ("launch".into(), "from a pool".into())));
        let (observers, traffic) = (self.observers.clone(), self.traffic.clone());
        let audit = PendingAudit { tally: None, background: self.removals.clone() };
        let mut opening =
            Opening { result, observers, audit, traffic, is_lasting: self.is_lasting };
        let Some(case) = self.observers.case.clone() else { return Ok((opening, command)) };
        let announced = run_blocking(move || {
            opening.audit.tally = Some(case.start(&opening.result, &command)?);
            Ok((opening, command))
        });
        announced.await.map_err(Error::nothing_ran)
    }

    async fn observed<T>(&self, outcome: Result<T>) -> Result<T> {
        self.observers.hear(&self.spec.floor, self.spec.class.as_deref(), outcome).await
    }

    async fn write(&self, name: &Path, mut bytes: &[u8], executable: bool) -> Result<()> {
        let (_busy, size) = (self.lease.busy()?, bytes.len() as u64);
        crate::files::check_fits(size, self.spec.limits.disk())?;
        let entry = Entry::new(Name::of_file(name)?, EntryKind::File { size, executable });
        self.instance.put(&entry, &mut bytes).await
    }
}

/// Validates a command, and holds it to its class.
pub(crate) fn settle(command: Command, observers: &Observers) -> Result<Command> {
    command.validate()?;
    match observers.case.as_ref().map(|case| case.bounds()).transpose()?.flatten() {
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
