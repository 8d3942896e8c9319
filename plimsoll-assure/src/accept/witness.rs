//! Stands between core and a backend, to see whether a sandbox is asked of it.

use std::sync::{Arc, Mutex};

use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Error, ErrorKind, Result, Runner, Sandbox, Spec, Tier};

use plimsoll_core::internal::lock;

pub(crate) struct Witness {
    backend: Arc<dyn Sandbox>,
    is_dry: bool,
    /// How each launch went.
    pub(super) launches: Mutex<Vec<Result<()>>>,
}

/// What `backend` declares, if core would admit it for `spec`, or else why not. Nothing is launched.
pub(crate) async fn admission(backend: &Arc<dyn Sandbox>, spec: &Spec) -> Result<Boundary, String> {
    let dry =
        Arc::new(Witness { backend: backend.clone(), is_dry: true, launches: Mutex::default() });
    let refusal = Runner::new(Tier::Process).backend(dry.clone()).session(spec.clone()).await.err();
    match refusal.filter(|_| lock(&dry.launches).is_empty()) {
        Some(error) => {
            Err(error.passed_over().first().map_or(error.to_string(), |p| p.reason.clone()))
        }
        None => backend.declare().await.map_err(|error| error.to_string()),
    }
}

impl Witness {
    pub(super) fn new(backend: &Arc<dyn Sandbox>) -> Arc<Witness> {
        Arc::new(Witness { backend: backend.clone(), is_dry: false, launches: Mutex::default() })
    }
}

#[async_trait]
impl Sandbox for Witness {
    fn name(&self) -> &str {
        self.backend.name()
    }

    fn tier(&self) -> Tier {
        self.backend.tier()
    }

    async fn declare(&self) -> Result<Boundary> {
        self.backend.declare().await
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        let opened = match self.is_dry {
            true => Err(Error::new(ErrorKind::Closed, "it was only asked").nothing_ran()),
            false => self.backend.open(admitted).await,
        };
        lock(&self.launches).push(opened.as_ref().map(drop).map_err(Error::clone));
        opened
    }
}
