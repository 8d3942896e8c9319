use std::fmt;
use std::sync::Arc;

use crate::admission::Resolved;
use crate::capacity::Capacity;
use crate::cells::Purpose;
use crate::intake::Intake;
use crate::internal::PolicyHook;
use crate::pool::Shelves;
use crate::removals::Removals;
use crate::{
    Boundary, Cell, Child, Error, Evaluation, ExecutionResult, Floor, Observer, Pool, PoolConfig,
    Request, Result, Sandbox, Session, Spec, Tier, session,
};

/// Runs requests on the first of its backends that meets the floor and has the needed controls.
///
/// `plimsoll::Plimsoll` is this, with the built-in backends filled in. Use it directly to run on a
/// backend without depending on the others.
#[derive(Clone)]
pub struct Runner {
    pub(crate) floor: Floor,
    pub(crate) backends: Vec<Arc<dyn Sandbox>>,
    pub(crate) observers: Vec<Arc<dyn Observer>>,
    pub(crate) overseer: Option<Arc<dyn PolicyHook>>,
    pub(crate) capacity: Arc<Capacity>,
    pub(crate) shelves: Arc<Shelves>,
    pub(crate) removals: Removals,
}

/// What a real launch on one backend showed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Check {
    /// The backend's name.
    pub backend: String,
    /// The tier that it declares.
    pub tier: Tier,
    /// The wall that was observed, or the cause and the fix.
    pub outcome: Result<Boundary>,
}

impl Runner {
    /// A runner with this floor and no backend.
    pub fn new(floor: impl Into<Floor>) -> Runner {
        Runner {
            floor: floor.into(),
            backends: Vec::new(),
            observers: Vec::new(),
            overseer: None,
            capacity: Capacity::new(1024, 4096),
            shelves: Arc::default(),
            removals: Removals::default(),
        }
    }

    /// Adds a backend, to be tried after those already added.
    #[must_use]
    pub fn backend(mut self, backend: Arc<dyn Sandbox>) -> Runner {
        self.backends.push(backend);
        // A pool belongs to the backends that filled it.
        Runner { shelves: Arc::default(), ..self }
    }

    /// Adds an observer.
    #[must_use]
    pub fn observer(mut self, observer: Arc<dyn Observer>) -> Runner {
        self.observers.push(observer);
        self
    }

    /// Lets `open` sandboxes be in use at once, and `queued` more requests wait for a place.
    ///
    /// Any further one fails with [`ErrorKind::Capacity`](crate::ErrorKind::Capacity). The defaults are
    /// 1024 and 4096. A session holds its place until it ends. What waits in a pool holds none.
    #[must_use]
    pub fn capacity(self, open: usize, queued: usize) -> Runner {
        Runner { capacity: Capacity::new(open, queued), ..self }
    }

    /// Runs one command in a new sandbox. Dropping the future kills it.
    pub async fn run(&self, request: Request) -> Result<ExecutionResult> {
        Ok(self.spawn(request).await?.wait().await)
    }

    /// Starts one command in a new sandbox, for streaming. The sandbox ends with the command.
    pub async fn spawn(&self, request: Request) -> Result<Child> {
        let Request { spec, command, transfers } = request;
        let mut intake = Intake::begin(self, spec).await?;
        intake.start_in_folder_of(&command);
        let started = async {
            let command = session::settle(command, &intake.observers)?;
            let mut entered = intake.enter().await?;
            entered.spec.need_for(&command);
            let (inputs, collection) = transfers.prepare(entered.spec.limits.disk()).await?;
            let session = intake.open(entered).await?;
            let started = async {
                inputs.send(session.instance()).await.map_err(Error::nothing_ran)?;
                session.start(command).await
            };
            match started.await {
                Ok(child) => Ok(child.owning(session, collection)),
                Err(error) => {
                    intake.observers.closed(session.close().await);
                    Err(error)
                }
            }
        };
        intake.conclude(started.await).await
    }

    /// Runs one cell in a new sandbox, to its end as a script. Dropping the future kills it.
    pub async fn eval(&self, spec: Spec, cell: Cell) -> Result<Evaluation> {
        let intake = Intake::begin(self, spec).await?;
        let evaluated = async {
            let command = session::settle(cell.command()?, &intake.observers)?;
            let mut session = intake.open(intake.enter().await?).await?;
            let evaluated = session.evaluate(cell.language, command, Purpose::Last).await;
            session.quiesce().await;
            session.dismiss();
            evaluated
        };
        intake.conclude(evaluated.await).await
    }

    /// Opens a sandbox for several commands and cells.
    pub async fn session(&self, spec: Spec) -> Result<Session> {
        let intake = Intake::begin(self, spec).await?;
        let opened = async { intake.open(intake.enter().await?).await };
        intake.conclude(opened.await.map(Session::leased)).await
    }

    /// Waits until the sandboxes of finished runs are gone, and dropped commands are in the audit log.
    ///
    /// When a run returns, all of its processes have ended. Its sandbox is removed just after, and a
    /// runtime that is dropped waits for that. So this is needed only before `std::process::exit`.
    pub async fn drain(&self) {
        self.removals.finished().await;
    }

    /// Keeps sandboxes of this spec ready, and returns once the pool is full.
    pub async fn pool(&self, spec: Spec, config: PoolConfig) -> Result<Pool> {
        Pool::open(self, spec, config).await
    }

    /// Launches an empty sandbox on each backend, whatever the floor, and reports what it showed.
    pub async fn check(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        for backend in &self.backends {
            let outcome = async {
                let instance = Resolved::new(Spec::new())?.launch(backend, None).await?.instance;
                instance.close().await?;
                Ok(instance.boundary().clone())
            };
            let outcome = outcome.await;
            checks.push(Check { backend: backend.name().into(), tier: backend.tier(), outcome });
        }
        checks
    }
}

impl AsRef<Runner> for Runner {
    fn as_ref(&self) -> &Runner {
        self
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backends: Vec<_> = self.backends.iter().map(|backend| backend.name()).collect();
        f.debug_struct("Runner").field("floor", &self.floor).field("backends", &backends).finish()
    }
}
