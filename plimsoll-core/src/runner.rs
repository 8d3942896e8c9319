use std::fmt;
use std::sync::Arc;

use crate::admission::Resolved;
use crate::cells::Purpose;
use crate::internal::{Overseer, off_executor};
use crate::observer::Observers;
use crate::{
    Boundary, Cell, Child, Error, ErrorKind, Evaluation, ExecutionResult, Floor, Observer,
    PassedOver, Request, Result, Sandbox, Session, Spec, Tier, session,
};

/// Runs requests on the first of its backends that meets the floor and has the needed controls.
///
/// `plimsoll::Plimsoll` is this, with the built-in backends filled in. Use it directly to run on a
/// backend without depending on the others.
#[derive(Clone)]
pub struct Runner {
    floor: Floor,
    backends: Vec<Arc<dyn Sandbox>>,
    observers: Observers,
    overseer: Option<Arc<dyn Overseer>>,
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
            observers: Observers::default(),
            overseer: None,
        }
    }

    /// Adds a backend, to be tried after those already added.
    #[must_use]
    pub fn backend(mut self, backend: Arc<dyn Sandbox>) -> Runner {
        self.backends.push(backend);
        self
    }

    /// Adds an observer.
    #[must_use]
    pub fn observer(mut self, observer: Arc<dyn Observer>) -> Runner {
        self.observers.listed.push(observer);
        self
    }

    /// For `plimsoll-assure`: puts every request under a policy.
    #[doc(hidden)]
    #[must_use]
    pub fn overseer(self, overseer: Arc<dyn Overseer>) -> Runner {
        Runner { overseer: Some(overseer), ..self }
    }

    /// Runs one command in a new sandbox. Dropping the future kills it.
    pub async fn run(&self, request: Request) -> Result<ExecutionResult> {
        Ok(self.spawn(request).await?.wait().await)
    }

    /// Starts one command in a new sandbox, for streaming. The sandbox ends with the command.
    pub async fn spawn(&self, request: Request) -> Result<Child> {
        let Request { spec, command, transfers } = request;
        let (spec, observers) = self.open_case(spec).await?;
        let (floor, class) = (spec.floor.clone(), spec.class.clone());
        let started = async {
            let command = session::settle(command, &observers)?;
            let spec = resolve(spec, &observers).await?;
            let (inputs, collection) = transfers.prepare(spec.limits.disk()).await?;
            let session = self.open(spec, &observers).await?;
            let started = async {
                inputs.send(session.instance()).await.map_err(Error::nothing_ran)?;
                session.start(command).await
            };
            match started.await {
                Ok(child) => Ok(child.owning(session, collection)),
                Err(error) => {
                    session.dismiss().await;
                    Err(error)
                }
            }
        };
        observers.hear(&floor, class.as_deref(), started.await).await
    }

    /// Runs one cell in a new sandbox, to its end as a script. Dropping the future kills it.
    pub async fn eval(&self, spec: Spec, cell: Cell) -> Result<Evaluation> {
        let (spec, observers) = self.open_case(spec).await?;
        let (floor, class) = (spec.floor.clone(), spec.class.clone());
        let evaluated = async {
            let command = session::settle(cell.command()?, &observers)?;
            let session = self.open(resolve(spec, &observers).await?, &observers).await?;
            let evaluated = session.evaluate(cell.language, command, Purpose::Last).await;
            session.dismiss().await;
            evaluated.map(|evaluation| Evaluation { state_kept: false, ..evaluation })
        };
        observers.hear(&floor, class.as_deref(), evaluated.await).await
    }

    /// Opens a sandbox for several commands.
    pub async fn session(&self, spec: Spec) -> Result<Session> {
        let (spec, observers) = self.open_case(spec).await?;
        let (floor, class) = (spec.floor.clone(), spec.class.clone());
        let opened = async { self.open(resolve(spec, &observers).await?, &observers).await };
        observers.hear(&floor, class.as_deref(), opened.await.map(Session::leased)).await
    }

    /// Launches an empty sandbox on each backend, whatever the floor, and reports what it showed.
    pub async fn check(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        for backend in &self.backends {
            let outcome = async {
                let instance = Resolved::new(Spec::new())?.launch(&**backend, None).await?;
                instance.close().await?;
                Ok(instance.boundary().clone())
            };
            let outcome = outcome.await;
            checks.push(Check { backend: backend.name().into(), tier: backend.tier(), outcome });
        }
        checks
    }

    /// Raises the spec to the floor in force, and finds all who must hear of it.
    async fn open_case(&self, spec: Spec) -> Result<(Spec, Observers)> {
        let (mut spec, mut observers) = (spec.floor(self.floor.clone()), self.observers.clone());
        if let Some(overseer) = self.overseer.clone() {
            let class = spec.class.clone();
            let case = off_executor(move || Ok(overseer.open_case(class.as_deref()))).await?;
            if let Ok(Some(bounds)) = case.bounds() {
                spec = spec.floor(bounds.spec.floor.clone());
            }
            observers.case = Some(case);
        }
        Ok((spec, observers))
    }

    async fn open(&self, spec: Resolved, observers: &Observers) -> Result<Session> {
        let mut kind = ErrorKind::FloorNotMet;
        let mut passed = Vec::new();
        for backend in &self.backends {
            let error = match spec.launch(&**backend, observers.case.as_ref()).await {
                Ok(instance) => {
                    return Ok(Session::new(instance, backend.name(), spec, observers));
                }
                Err(error) => error,
            };
            match error.kind() {
                // What may have run is never tried again elsewhere.
                _ if error.may_have_run() => return Err(error),
                ErrorKind::NotAccepted => kind = ErrorKind::NotAccepted,
                ErrorKind::Unsupported if kind == ErrorKind::NotAccepted => {}
                ErrorKind::Unsupported => kind = ErrorKind::Unsupported,
                ErrorKind::Unavailable | ErrorKind::FloorNotMet => {}
                _ => return Err(error),
            }
            passed.push(PassedOver { backend: backend.name().into(), reason: error.to_string() });
        }
        let floor = spec.floor.tier();
        let headline = match kind {
            ErrorKind::NotAccepted => format!(
                "the class {:?} requires acceptance, and no backend has one that holds, so nothing \
                 ran. Run `plimsoll accept`",
                spec.class.unwrap_or_default()
            ),
            ErrorKind::Unsupported => {
                format!("no backend at the {floor} floor can serve this request, so nothing ran")
            }
            _ if self.backends.iter().all(|backend| backend.tier() < floor) => format!(
                "no backend reaches the {floor} floor, so nothing ran. Use a stronger backend, or \
                 lower the floor (--floor) if a weaker wall will do"
            ),
            _ => format!("no backend reaches the {floor} floor on this host, so nothing ran"),
        };
        Err(Error::refusal(kind, headline, passed))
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

async fn resolve(spec: Spec, observers: &Observers) -> Result<Resolved> {
    let case = observers.case.clone();
    if case.is_none() && spec.grants.is_empty() && spec.python.is_none() {
        return Resolved::new(spec);
    }
    let resolved = off_executor(move || {
        match case.as_ref().map(|case| case.bounds()).transpose()?.flatten() {
            Some(bounds) => bounds.confine(spec),
            None => Resolved::new(spec),
        }
    });
    resolved.await.map_err(Error::nothing_ran)
}
