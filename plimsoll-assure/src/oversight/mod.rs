//! The policy at work on a runner: it bounds each request, asks the gate, and writes the log.

mod files;
mod tally;

use std::sync::{Arc, Mutex};

use plimsoll_core::internal::{
    Bounds, CommandAudit, Direction, FileAudit, PolicyHook, SandboxAudit, clip, lock, random_id,
};
use plimsoll_core::{
    Boundary, Command, Error, ErrorKind, ExecutionResult, Floor, NetworkRequest, Result,
};

use crate::audit::{Event, Receipt, Run};
use crate::policy::Written;
use crate::{Class, Policy, gate};
use files::{FileDigest, Listings};

/// Oversees ordinary requests.
pub(crate) struct Enforcer(pub(crate) Policy);

/// Oversees the acceptance test's own: they are logged, and neither bounded nor gated.
pub(crate) struct Examiner(pub(crate) Policy, pub(crate) Arc<Journal>);

/// Writes to the log of one version of the policy.
pub(crate) struct Journal {
    pub(crate) written: Arc<Written>,
    /// Kept for the acceptance test, which reads its lines back.
    receipts: Option<Mutex<Vec<Receipt>>>,
}

/// One sandbox, under the policy as it stood when the sandbox was asked for.
struct Docket {
    policy: Policy,
    journal: Arc<Journal>,
    name: Option<String>,
    terms: Result<Option<(Class, Bounds)>>,
    admitted: Mutex<Option<(String, Boundary)>>,
    latest_run: Mutex<Option<String>>,
    listings: Arc<Listings>,
}

impl PolicyHook for Enforcer {
    fn open_audit(&self, name: Option<&str>) -> Arc<dyn SandboxAudit> {
        let current = self.0.current();
        // A refusal for a broken policy goes to the log that the last good one named.
        let written = current.clone().unwrap_or_else(|_| self.0.latest());
        let terms = current.and_then(|written| {
            let class = written.class(name)?;
            Ok(Some((class.clone(), class.bounds(&self.0)?)))
        });
        let name = written.class(name).map(Class::name).ok().or(name);
        let journal = Arc::new(Journal { written: written.clone(), receipts: None });
        Docket::open(&self.0, journal, name, terms)
    }
}

impl PolicyHook for Examiner {
    fn open_audit(&self, name: Option<&str>) -> Arc<dyn SandboxAudit> {
        Docket::open(&self.0, self.1.clone(), name, Ok(None))
    }
}

impl Journal {
    pub(crate) fn with_receipts(written: Arc<Written>) -> Arc<Journal> {
        Arc::new(Journal { written, receipts: Some(Mutex::default()) })
    }

    pub(crate) fn append(&self, event: &Event<'_>, durable: bool) -> Result<()> {
        let receipt = self.written.log.append(event, durable)?;
        self.receipts.iter().for_each(|receipts| lock(receipts).push(receipt));
        Ok(())
    }

    /// The lines that it wrote, as they now stand in the file. It blocks.
    pub(crate) fn read_back(&self) -> Vec<Vec<u8>> {
        let receipts = self.receipts.iter().flat_map(|receipts| lock(receipts).clone());
        receipts.filter_map(|receipt| self.written.log.read_back(receipt).ok()).collect()
    }
}

impl Docket {
    fn open(
        policy: &Policy,
        journal: Arc<Journal>,
        name: Option<&str>,
        terms: Result<Option<(Class, Bounds)>>,
    ) -> Arc<dyn SandboxAudit> {
        let (name, (admitted, latest_run, listings)) =
            (name.map(|name| clip(name, 100)), Default::default());
        Arc::new(Docket {
            policy: policy.clone(),
            journal,
            name,
            terms,
            admitted,
            latest_run,
            listings,
        })
    }

    /// A session may outlast its class or its acceptance, so this is asked before each command too.
    fn ask_gate(&self, backend: &str, declared: &Boundary) -> Result<()> {
        let Ok(Some((class, bounds))) = &self.terms else { return Ok(()) };
        let (written, current) = (&self.journal.written, self.policy.current()?);
        let today = current.class(Some(&class.name)).ok();
        let is_gated = class.requires_acceptance() || today.is_some_and(Class::requires_acceptance);
        let outdated = "the policy changed after this sandbox was asked for: open a new one";
        let why = if !today.is_some_and(|today| today.is_like(class)) {
            return Err(Error::new(ErrorKind::Closed, outdated).nothing_ran());
        } else if !is_gated {
            return Ok(());
        } else if current.digest != written.digest {
            outdated.to_owned()
        } else {
            match gate::standing(written, class, bounds, backend, declared).1 {
                Ok(()) => return Ok(()),
                Err(why) => why,
            }
        };
        Err(Error::new(ErrorKind::NotAccepted, why).nothing_ran())
    }
}

impl SandboxAudit for Docket {
    fn bounds(&self) -> Result<Option<&Bounds>> {
        let terms = self.terms.as_ref().map_err(Error::clone)?;
        Ok(terms.as_ref().map(|(_, bounds)| bounds))
    }

    fn admit(&self, backend: &str, declared: &Boundary) -> Result<()> {
        if matches!(&self.terms, Ok(Some((class, _))) if !class.lists(backend)) {
            return Err(Error::new(ErrorKind::FloorNotMet, "the class's `backends` leave it out"));
        }
        self.ask_gate(backend, declared)?;
        *lock(&self.admitted) = Some((backend.into(), declared.clone()));
        Ok(())
    }

    fn transfer(&self, direction: Direction) -> Box<dyn FileAudit> {
        Box::new(FileDigest {
            listings: self.listings.clone(),
            direction,
            content: Default::default(),
        })
    }

    fn start(&self, record: &ExecutionResult, command: &Command) -> Result<Arc<dyn CommandAudit>> {
        let admitted = lock(&self.admitted).clone();
        let (backend, declared) =
            admitted.ok_or_else(|| Error::new(ErrorKind::NotAllowed, "no backend was admitted"))?;
        self.ask_gate(&backend, &declared)?;
        let written = &self.journal.written;
        let run = Run::new(record, declared.tier(), &written.digest, tally::digest(command));
        match self.journal.append(&Event::Start(&run), written.log_is_required) {
            Err(error) if written.log_is_required => {
                return Err(Error::new(error.kind(), format!("{error}. So nothing ran")));
            }
            // The end is not logged either, and the result says that.
            Err(error) => tracing::warn!(reason = ?error.to_string(), "unlogged"),
            Ok(()) => {}
        }
        *lock(&self.latest_run) = Some(run.id.clone());
        Ok(Arc::new(tally::Open::new(run, self.journal.clone(), self.listings.clone())))
    }

    fn requested(&self, request: &NetworkRequest) -> Result<()> {
        let (id, class) = (lock(&self.latest_run).clone(), self.name.as_deref());
        let logged = self.journal.append(&Event::Network { id, class, request }, false);
        if self.journal.written.log_is_required { logged } else { Ok(()) }
    }

    fn file_was_read(&self) -> Result<()> {
        let (id, class) = (lock(&self.latest_run).clone(), self.name.as_deref());
        let (files_in, files_out) =
            (lock(&self.listings.put).digest(), lock(&self.listings.got).digest());
        match self.journal.append(&Event::Files { id, class, files_in, files_out }, false) {
            Err(error) if !self.journal.written.log_is_required => {
                tracing::warn!(reason = ?error.to_string(), "unlogged");
                Ok(())
            }
            logged => logged,
        }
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
            floor: floor.tier(),
            floor_controls: floor.controls(),
            policy: &self.journal.written.digest,
            kind: error.kind(),
            may_have_run: error.may_have_run(),
            reason: (is_ours || self.terms.is_err()).then(|| clip(&error.to_string(), 2000)),
        };
        self.journal.append(&event, false)
    }
}
