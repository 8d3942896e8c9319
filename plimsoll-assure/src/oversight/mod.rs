//! The policy at work on a runner: it bounds each request, asks the gate, and writes the log.

mod command;
mod files;
mod log_writer;
mod sandbox;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use log_writer::LogWriter;
use plimsoll_core::internal::{PolicyHook, SandboxAudit};
use sandbox::AuditedSandbox;

use crate::{Class, Policy};

/// Holds ordinary requests to their classes.
pub(crate) struct Enforcer(pub(crate) Policy);

/// For the acceptance test's own requests, which are logged, and neither bounded nor gated.
pub(crate) struct Examiner(pub(crate) Policy, pub(crate) Arc<LogWriter>);

impl PolicyHook for Enforcer {
    fn open_audit(
        &self,
        name: Option<&str>,
        labels: BTreeMap<String, String>,
    ) -> Arc<dyn SandboxAudit> {
        let current = self.0.current();
        // A refusal for a broken policy goes to the log that the last good one named.
        let snapshot = current.clone().unwrap_or_else(|_| self.0.latest());
        let terms = current.and_then(|snapshot| {
            let class = snapshot.class(name)?;
            Ok(Some((class.clone(), class.bounds(&self.0)?)))
        });
        let name = snapshot.class(name).map(Class::name).ok().or(name);
        let log = LogWriter::new(snapshot.clone());
        AuditedSandbox::open(&self.0, log, name, labels, terms)
    }
}

impl PolicyHook for Examiner {
    fn open_audit(
        &self,
        name: Option<&str>,
        labels: BTreeMap<String, String>,
    ) -> Arc<dyn SandboxAudit> {
        AuditedSandbox::open(&self.0, self.1.clone(), name, labels, Ok(None))
    }
}
