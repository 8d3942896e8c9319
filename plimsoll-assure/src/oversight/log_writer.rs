use std::sync::{Arc, Mutex};

use plimsoll_core::Result;
use plimsoll_core::internal::lock;

use crate::audit::{Entry, Event, Receipt};
use crate::policy::PolicySnapshot;

/// Writes to the log of one version of the policy.
pub(crate) struct LogWriter {
    pub(crate) snapshot: Arc<PolicySnapshot>,
    /// Kept for the acceptance test, which reads its lines back.
    receipts: Option<Mutex<Vec<Receipt>>>,
}

impl LogWriter {
    pub(super) fn new(snapshot: Arc<PolicySnapshot>) -> Arc<LogWriter> {
        Arc::new(LogWriter { snapshot, receipts: None })
    }

    pub(crate) fn with_receipts(snapshot: Arc<PolicySnapshot>) -> Arc<LogWriter> {
        Arc::new(LogWriter { snapshot, receipts: Some(Mutex::default()) })
    }

    pub(crate) fn append(&self, event: &Event<'_>, durable: bool) -> Result<()> {
        let entry = Entry { event, test: self.receipts.is_some() };
        let receipt = self.snapshot.log.append(&entry, durable)?;
        if let Some(receipts) = &self.receipts {
            lock(receipts).push(receipt);
        }
        Ok(())
    }

    /// The lines that it wrote, as they now stand in the file. It blocks.
    pub(crate) fn read_back(&self) -> Vec<Vec<u8>> {
        let receipts = self.receipts.as_ref().map(|own| lock(own).clone()).unwrap_or_default();
        receipts
            .into_iter()
            .filter_map(|receipt| self.snapshot.log.read_back(receipt).ok())
            .collect()
    }
}
