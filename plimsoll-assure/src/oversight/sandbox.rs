use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use plimsoll_core::internal::{
    Bounds, CommandAudit, Crossing, Direction, FileAudit, Node, SandboxAudit, clip, lock, random_id,
};
use plimsoll_core::{
    Boundary, Command, Error, ErrorKind, ExecutionResult, Floor, NetworkRequest, Result,
};

use super::command::CommandDigests;
use super::files::{FileDigest, Listings};
use super::log_writer::LogWriter;
use crate::audit::{Event, Run};
use crate::{Class, Policy, digest, gate};

/// One sandbox, under the policy as it stood when the sandbox was asked for.
pub(super) struct AuditedSandbox {
    id: String,
    policy: Policy,
    log: Arc<LogWriter>,
    name: Option<String>,
    labels: BTreeMap<String, String>,
    terms: Result<Option<(Class, Bounds)>>,
    admitted: Mutex<Option<(String, Boundary)>>,
    accepted_nodes: Mutex<Option<BTreeSet<String>>>,
    latest_run: Mutex<Option<String>>,
    listings: Arc<Listings>,
}

impl AuditedSandbox {
    pub(super) fn open(
        policy: &Policy,
        log: Arc<LogWriter>,
        name: Option<&str>,
        labels: BTreeMap<String, String>,
        terms: Result<Option<(Class, Bounds)>>,
    ) -> Arc<dyn SandboxAudit> {
        // Without an id nothing could be logged, so nothing runs.
        let (id, terms) =
            random_id().map_or_else(|error| (String::new(), Err(error)), |id| (id, terms));
        Arc::new(AuditedSandbox {
            id,
            policy: policy.clone(),
            log,
            name: name.map(|name| clip(name, 100)),
            labels,
            terms,
            admitted: Mutex::default(),
            accepted_nodes: Mutex::default(),
            latest_run: Mutex::default(),
            listings: Arc::default(),
        })
    }

    /// A session may outlast its class or its acceptance, so this is asked before each command too.
    fn ask_gate(&self, backend: &str, declared: &Boundary) -> Result<()> {
        let Ok(Some((class, bounds))) = &self.terms else { return Ok(()) };
        let (snapshot, current) = (&self.log.snapshot, self.policy.current()?);
        let today = current.class(Some(&class.name)).ok();
        let is_gated = class.requires_acceptance() || today.is_some_and(Class::requires_acceptance);
        let outdated = "the policy changed after this sandbox was asked for: open a new one";
        let why = if !today.is_some_and(|today| today.is_like(class)) {
            return Err(Error::new(ErrorKind::Closed, outdated).nothing_ran());
        } else if !is_gated {
            return Ok(());
        } else if current.digest != snapshot.digest {
            outdated.to_owned()
        } else if declared.is_in_cluster() && declared.node().is_none() {
            match gate::accepted_nodes(snapshot, class, bounds, backend, declared) {
                Ok(nodes) => {
                    *lock(&self.accepted_nodes) = Some(nodes);
                    return Ok(());
                }
                Err(why) => why,
            }
        } else {
            match gate::standing(snapshot, class, bounds, backend, declared).1 {
                Ok(()) => return Ok(()),
                Err(why) => why,
            }
        };
        Err(Error::new(ErrorKind::NotAccepted, why).nothing_ran())
    }

    /// Returns what the admitted backend declared.
    fn ask_gate_again(&self) -> Result<Boundary> {
        let (backend, declared) = self.admitted()?;
        self.ask_gate(&backend, &declared)?;
        Ok(declared)
    }

    fn admitted(&self) -> Result<(String, Boundary)> {
        let admitted = lock(&self.admitted).clone();
        admitted.ok_or_else(|| Error::new(ErrorKind::NotAllowed, "no backend was admitted"))
    }

    /// A failure is an error only if the policy requires the log.
    fn append(&self, event: &Event<'_>) -> Result<()> {
        match self.log.append(event, false) {
            Err(error) if !self.log.snapshot.log_is_required => {
                tracing::warn!(reason = ?error.to_string(), "unlogged");
                Ok(())
            }
            logged => logged,
        }
    }
}

impl SandboxAudit for AuditedSandbox {
    fn id(&self) -> &str {
        &self.id
    }

    fn bounds(&self) -> Result<Option<&Bounds>> {
        let terms = self.terms.as_ref().map_err(Error::clone)?;
        Ok(terms.as_ref().map(|(_, bounds)| bounds))
    }

    fn excludes(&self, backend: &str) -> bool {
        matches!(&self.terms, Ok(Some((class, _))) if !class.lists(backend))
    }

    fn admit(&self, backend: &str, declared: &Boundary) -> Result<()> {
        self.ask_gate(backend, declared)?;
        *lock(&self.admitted) = Some((backend.into(), declared.clone()));
        Ok(())
    }

    fn accepted_nodes(&self) -> Option<BTreeSet<String>> {
        lock(&self.accepted_nodes).clone()
    }

    fn admit_node(&self, node: &Node) -> Result<()> {
        let (backend, declared) = self.admitted()?;
        self.admit(&backend, &declared.in_cluster(Some(node.clone())))
    }

    fn transfer(&self, direction: Direction) -> Box<dyn FileAudit> {
        Box::new(FileDigest {
            listings: self.listings.clone(),
            direction,
            content: Default::default(),
        })
    }

    fn start(&self, record: &ExecutionResult, command: &Command) -> Result<Arc<dyn CommandAudit>> {
        let declared = self.ask_gate_again()?;
        let snapshot = &self.log.snapshot;
        let run = Run::new(record, &self.id, declared.tier(), &snapshot.digest, command);
        match self.log.append(&Event::Start(&run), snapshot.log_is_required) {
            Err(error) if snapshot.log_is_required => {
                return Err(Error::new(error.kind(), format!("{error}. So nothing ran")));
            }
            // The end is not logged either, and the result says that.
            Err(error) => tracing::warn!(reason = ?error.to_string(), "unlogged"),
            Ok(()) => {}
        }
        *lock(&self.latest_run) = Some(run.id.clone());
        Ok(Arc::new(CommandDigests::new(run, self.log.clone(), self.listings.clone())))
    }

    fn recheck(&self) -> Result<()> {
        self.ask_gate_again().map(drop)
    }

    fn requested(&self, request: &NetworkRequest) -> Result<()> {
        let (id, class) = (lock(&self.latest_run).clone(), self.name.as_deref());
        let (standing, mut request) = (self.recheck(), request.clone());
        if let Err(error) = &standing {
            (request.allowed, request.reason) = (false, Some(error.to_string()));
        }
        self.append(&Event::Network { id, class, request: &request }).and(standing)
    }

    fn cross(&self, crossing: &Crossing) -> Result<()> {
        self.ask_gate_again()?;
        let (id, class) = (lock(&self.latest_run).clone(), self.name.as_deref());
        self.append(&match *crossing {
            Crossing::Port { port, address } => Event::Port { id, class, port, address },
            Crossing::File { action, ref paths, ref user } => Event::FileAccess {
                id,
                class,
                action,
                paths: digest::of_words(paths),
                user: user.as_deref(),
            },
            Crossing::Stored { action, ref digest } => {
                Event::Stored { id, class, sandbox: &self.id, action, digest: digest.as_deref() }
            }
            Crossing::Template { ref imports, ref backend, tier } => Event::Template {
                class,
                sandbox: &self.id,
                backend,
                tier,
                imports: digest::of_words(imports),
            },
            Crossing::Fork { ref parent, memory } => {
                Event::Fork { class, sandbox: &self.id, parent, memory }
            }
        })
    }

    fn file_was_read(&self) -> Result<()> {
        let (id, class) = (lock(&self.latest_run).clone(), self.name.as_deref());
        let (files_in, files_out) =
            (lock(&self.listings.put).digest(), lock(&self.listings.got).digest());
        self.append(&Event::Files { id, class, files_in, files_out })
    }

    fn refused(&self, floor: &Floor, error: &Error) -> Result<()> {
        use ErrorKind::{FloorNotMet, NotAccepted, NotAllowed, Unavailable, Unsupported};
        // Other messages can quote the command, or what the code did.
        let is_ours = matches!(
            error.kind(),
            FloorNotMet | NotAccepted | NotAllowed | Unavailable | Unsupported
        );
        let event = Event::Refusal {
            id: random_id()?,
            class: self.name.as_deref(),
            labels: &self.labels,
            floor: floor.tier(),
            floor_controls: floor.controls(),
            policy: &self.log.snapshot.digest,
            kind: error.kind(),
            may_have_run: error.may_have_run(),
            reason: (is_ours || self.terms.is_err()).then(|| clip(&error.to_string(), 2000)),
        };
        self.log.append(&event, false)
    }
}
