//! Wraps a backend, and records each launch that core asks of it.

use std::sync::{Arc, Mutex};

use plimsoll_core::backend::{Admitted, Instance, async_trait};
use plimsoll_core::{Boundary, Error, ErrorKind, Result, Runner, Sandbox, Spec, Tier};

use plimsoll_core::internal::{Node, lock};

pub(crate) struct RecordingBackend {
    backend: Arc<dyn Sandbox>,
    is_dry_run: bool,
    /// In a cluster: the one node that its sandboxes go to.
    node: Option<String>,
    /// How each launch went.
    pub(super) launches: Mutex<Vec<Result<()>>>,
}

/// What `backend` declares, if core would admit it for `spec`, or else why not. Nothing is launched.
pub(crate) async fn admission(backend: &Arc<dyn Sandbox>, spec: &Spec) -> Result<Boundary, String> {
    let dry = Arc::new(RecordingBackend {
        backend: backend.clone(),
        is_dry_run: true,
        node: None,
        launches: Mutex::default(),
    });
    let refusal = Runner::new(Tier::Process).backend(dry.clone()).session(spec.clone()).await.err();
    match refusal.filter(|_| lock(&dry.launches).is_empty()) {
        Some(error) => {
            Err(error.passed_over().first().map_or(error.to_string(), |p| p.reason.clone()))
        }
        None => backend.declare().await.map_err(|error| error.to_string()),
    }
}

impl RecordingBackend {
    pub(super) fn new(backend: &Arc<dyn Sandbox>, node: Option<String>) -> Arc<RecordingBackend> {
        Arc::new(RecordingBackend {
            backend: backend.clone(),
            is_dry_run: false,
            node,
            launches: Mutex::default(),
        })
    }
}

#[async_trait]
impl Sandbox for RecordingBackend {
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
        let admitted = match &self.node {
            Some(node) => admitted.on_node(node),
            None => admitted,
        };
        let opened = match self.is_dry_run {
            true => Err(Error::new(ErrorKind::Closed, "it was only asked").nothing_ran()),
            false => self.backend.open(admitted).await,
        };
        lock(&self.launches).push(opened.as_ref().map(drop).map_err(Error::clone));
        opened
    }

    async fn nodes(&self) -> Result<Vec<Node>> {
        self.backend.nodes().await
    }
}
