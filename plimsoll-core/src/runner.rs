use std::fmt;
use std::sync::Arc;

use crate::admission::Resolved;
use crate::observer::Observers;
use crate::{
    Boundary, Child, Error, ErrorKind, ExecutionResult, Floor, Observer, PassedOver, Request,
    Result, Sandbox, Session, Spec, Tier,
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
        Runner { floor: floor.into(), backends: Vec::new(), observers: Observers::default() }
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
        self.observers.0.push(observer);
        self
    }

    /// Runs one command in a new sandbox. Dropping the future kills it.
    pub async fn run(&self, request: Request) -> Result<ExecutionResult> {
        Ok(self.spawn(request).await?.wait().await)
    }

    /// Starts one command in a new sandbox, for streaming. The sandbox ends with the command.
    pub async fn spawn(&self, request: Request) -> Result<Child> {
        let Request { spec, command, transfers } = request;
        let spec = spec.floor(self.floor.clone());
        let (floor, class) = (spec.floor.clone(), spec.class.clone());
        let started = async {
            command.validate()?;
            let spec = resolve(spec).await?;
            let (inputs, collection) = transfers.prepare(spec.limits.disk()).await?;
            let session = self.open(spec).await?;
            let started = async {
                inputs.send(session.instance()).await.map_err(Error::nothing_ran)?;
                session.start(command).await
            };
            match started.await {
                Ok(child) => Ok(child.owning(session, collection)),
                Err(error) => {
                    // The first failure is the one to report.
                    let _ = session.close().await;
                    Err(error)
                }
            }
        };
        started.await.inspect_err(|error| self.observers.refused(&floor, class.as_deref(), error))
    }

    /// Opens a sandbox for several commands.
    pub async fn session(&self, spec: Spec) -> Result<Session> {
        let spec = spec.floor(self.floor.clone());
        let (floor, class) = (spec.floor.clone(), spec.class.clone());
        let opened = async { self.open(resolve(spec).await?).await };
        opened.await.inspect_err(|error| self.observers.refused(&floor, class.as_deref(), error))
    }

    /// Launches an empty sandbox on each backend, whatever the floor, and reports what it showed.
    pub async fn check(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        for backend in &self.backends {
            let outcome = async {
                let instance = Resolved::new(Spec::new())?.launch(&**backend).await?;
                instance.close().await?;
                Ok(instance.boundary().clone())
            };
            let outcome = outcome.await;
            checks.push(Check { backend: backend.name().into(), tier: backend.tier(), outcome });
        }
        checks
    }

    async fn open(&self, spec: Resolved) -> Result<Session> {
        let mut kind = ErrorKind::FloorNotMet;
        let mut passed = Vec::new();
        for backend in &self.backends {
            let error = match spec.launch(&**backend).await {
                Ok(instance) => {
                    return Ok(Session::new(instance, backend.name(), spec, &self.observers));
                }
                Err(error) => error,
            };
            match error.kind() {
                // What may have run is never tried again elsewhere.
                _ if error.may_have_run() => return Err(error),
                ErrorKind::Unsupported => kind = ErrorKind::Unsupported,
                ErrorKind::Unavailable | ErrorKind::FloorNotMet => {}
                _ => return Err(error),
            }
            passed.push(PassedOver { backend: backend.name().into(), reason: error.to_string() });
        }
        let floor = spec.floor.tier();
        let headline = match kind {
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

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backends: Vec<_> = self.backends.iter().map(|backend| backend.name()).collect();
        f.debug_struct("Runner").field("floor", &self.floor).field("backends", &backends).finish()
    }
}

async fn resolve(spec: Spec) -> Result<Resolved> {
    if spec.grants.is_empty() && spec.python.is_none() {
        return Resolved::new(spec);
    }
    crate::files::off_executor(move || Resolved::new(spec)).await.map_err(Error::nothing_ran)
}
