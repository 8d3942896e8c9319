use std::fmt;
use std::sync::Arc;

use crate::backend::sandbox::Sandbox;
use crate::error::{Error, Result};
use crate::hooks::Observer;
use crate::isolation::{Boundary, Floor, Tier};
use crate::launch::{Capacity, Launcher, PendingLaunch, Reserved, TemplateSource, launch_on};
use crate::outcome::{Evaluation, ExecutionResult};
use crate::pool::{Pool, PoolConfig, PoolState, Pools};
use crate::request::{Cell, Request, Spec};
use crate::resolve::Resolved;
use crate::session::cells::Purpose;
use crate::session::files::prepare_transfers;
use crate::session::{Child, Listener, ReadySandbox, Session, TeardownTasks, validate_command};

/// Runs requests on the first of its backends that meets the floor and has the needed controls.
///
/// `plimsoll::Plimsoll` is this, with the built-in backends filled in. Use it directly to run on a
/// backend without depending on the others.
#[derive(Clone)]
pub struct Runner {
    pub(crate) launcher: Launcher,
    pools: Arc<Pools>,
    teardown: TeardownTasks,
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
        let launcher = Launcher {
            floor: floor.into(),
            backends: Vec::new(),
            observers: Vec::new(),
            policy: None,
            capacity: Capacity::new(1024, 4096),
            known_links: Arc::default(),
            template: None,
        };
        Runner { launcher, pools: Arc::default(), teardown: TeardownTasks::default() }
    }

    /// Adds a backend, to be tried after those already added.
    #[must_use]
    pub fn backend(mut self, backend: Arc<dyn Sandbox>) -> Runner {
        self.launcher.backends.push(backend);
        // A pool belongs to the backends that filled it.
        Runner { pools: Arc::default(), ..self }
    }

    /// Adds an observer.
    #[must_use]
    pub fn observer(mut self, observer: Arc<dyn Observer>) -> Runner {
        self.launcher.observers.push(observer);
        self
    }

    /// Lets `open` sandboxes be in use at once, and `queued` more requests wait for a place.
    ///
    /// Any further one fails with [`ErrorKind::Capacity`](crate::ErrorKind::Capacity). The defaults are
    /// 1024 and 4096. A session holds its place until it ends. Idle pooled sandboxes do not count.
    #[must_use]
    pub fn capacity(mut self, open: usize, queued: usize) -> Runner {
        self.launcher.capacity = Capacity::new(open, queued);
        self
    }

    /// Runs one command in a new sandbox. Dropping the future kills it.
    pub async fn run(&self, request: Request) -> Result<ExecutionResult> {
        Ok(self.spawn(request).await?.wait().await)
    }

    /// Starts one command in a new sandbox, for streaming. The sandbox ends with the command.
    pub async fn spawn(&self, request: Request) -> Result<Child> {
        let Request { spec, mut command, transfers, save } = request;
        // Its files are collected, and its result is given, only once none of the code runs.
        command.keeps_daemons = false;
        let pool = self.pools.find(&spec);
        let mut pending = self.launcher.begin(spec).await?;
        pending.start_in_folder_of(&command);
        let started = async {
            let command = validate_command(command, &pending.observers)?;
            let mut reserved = pending.reserve().await?;
            reserved.spec.need_for(&command);
            let (inputs, collection) =
                prepare_transfers(transfers, reserved.spec.limits.disk(), &reserved.spec.grants)
                    .await?;
            let session = self.open(&pending, pool, reserved).await?;
            let started = async {
                if let Some(target) = &save {
                    session.check_save(target).await?;
                }
                inputs
                    .send(session.working_folder(), session.real_user(&command))
                    .await
                    .map_err(Error::nothing_ran)?;
                session.start(command).await
            };
            match started.await {
                Ok(child) => Ok(child.owning(session, collection, save)),
                Err(error) => {
                    pending.observers.closed(session.close().await);
                    Err(error)
                }
            }
        };
        pending.report(started.await).await
    }

    /// Runs one cell in a new sandbox, to its end as a script. Dropping the future kills it.
    pub async fn eval(&self, spec: Spec, cell: Cell) -> Result<Evaluation> {
        let pool = self.pools.find(&spec);
        let pending = self.launcher.begin(spec).await?;
        let evaluated = async {
            let command = validate_command(cell.command()?, &pending.observers)?;
            let mut session = self.open(&pending, pool, pending.reserve().await?).await?;
            let evaluated = session.evaluate(cell.language, command, Purpose::Last).await;
            session.stop_helpers().await;
            session.close_in_background();
            evaluated
        };
        pending.report(evaluated.await).await
    }

    /// Opens a sandbox for several commands and cells.
    pub async fn session(&self, spec: Spec) -> Result<Session> {
        let pool = self.pools.find(&spec);
        let pending = self.launcher.begin(spec).await?;
        let opened = async { self.open(&pending, pool, pending.reserve().await?).await };
        pending.report(opened.await.map(|session| session.start_clocks(pending.origin()))).await
    }

    /// Waits until the sandboxes of finished runs are gone, and dropped commands are in the audit log.
    ///
    /// When a run returns, all of its processes have ended. Its sandbox is removed just after, and a
    /// runtime that is dropped waits for that. So this is needed only before `std::process::exit`.
    pub async fn drain(&self) {
        self.teardown.finished().await;
    }

    /// Keeps sandboxes of this spec ready, and returns once the pool is full.
    pub async fn pool(&self, spec: Spec, config: PoolConfig) -> Result<Pool> {
        Pool::open(self.pools.add(spec, config, self.launcher.clone(), self.teardown.clone())?)
            .await
    }

    /// Launches an empty sandbox on each backend, whatever the floor, and reports what it showed.
    pub async fn check(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        for backend in &self.launcher.backends {
            let outcome = async {
                let instance =
                    launch_on(&Resolved::new(Spec::new())?, backend, None).await?.instance;
                instance.close().await?;
                Ok(instance.boundary().clone())
            };
            let outcome = outcome.await;
            checks.push(Check { backend: backend.name().into(), tier: backend.tier(), outcome });
        }
        checks
    }

    /// The same, but that each of its sandboxes is a copy of a template with these imports.
    pub(crate) fn with_template(&self, imports: Vec<String>) -> Result<Runner> {
        let launcher =
            Launcher { template: Some(TemplateSource::new(imports)?), ..self.launcher.clone() };
        Ok(Runner { launcher, pools: Arc::default(), teardown: self.teardown.clone() })
    }

    /// Takes a sandbox from the spec's pool, or else launches one.
    async fn open(
        &self,
        pending: &PendingLaunch<'_>,
        pool: Option<Arc<PoolState>>,
        reserved: Reserved,
    ) -> Result<Session> {
        // A port that is taken is found before anything is launched.
        let listeners: Result<Vec<_>> =
            reserved.spec.publish.iter().copied().map(Listener::bind).collect();
        let listeners = listeners?;
        let pooled = match pool {
            Some(pool) => pool.take(&reserved.spec, pending.observers.audit.as_ref()).await,
            None => None,
        };
        let sandbox = match pooled {
            Some(sandbox) => sandbox,
            None => ReadySandbox::new(pending.launch(&reserved.spec).await?),
        };
        let snapshot = reserved.spec.snapshot.clone();
        let session =
            Session::new(sandbox, reserved, pending.observers.clone(), self.teardown.clone());
        let attached = async {
            if let Some(snapshot) = snapshot {
                session.log_stored("restore", Some(snapshot.id())).await?;
            }
            for listener in listeners {
                session.forward(listener).await?;
            }
            Ok(())
        };
        if let Err(error) = attached.await {
            pending.observers.closed(session.close().await);
            return Err(error);
        }
        Ok(session)
    }
}

impl AsRef<Runner> for Runner {
    fn as_ref(&self) -> &Runner {
        self
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backends: Vec<_> =
            self.launcher.backends.iter().map(|backend| backend.name()).collect();
        f.debug_struct("Runner")
            .field("floor", &self.launcher.floor)
            .field("backends", &backends)
            .finish()
    }
}
