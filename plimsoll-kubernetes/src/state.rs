//! What a backend and its clones remember between launches.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use plimsoll_core::Result;
use plimsoll_core::internal::{lock, run_blocking};
use tokio::runtime::{Handle, Id};

use crate::connection::Connection;
use crate::settings::Settings;
use crate::template::Template;

/// For this long, the scheduler is asked to spare a node that has failed a pod.
const SUSPICION: Duration = Duration::from_secs(600);

/// It is locked while a connection is made, so that callers do not all make their own.
type Slot = Arc<tokio::sync::Mutex<Weak<Connection>>>;

#[derive(Debug, Default)]
pub(crate) struct State {
    template: OnceLock<Template>,
    /// A client's tasks end with their executor, so each executor has a connection of its own.
    connections: Mutex<Vec<(Id, Slot)>>,
    suspects: Mutex<BTreeMap<String, Instant>>,
}

impl State {
    pub(crate) async fn template(&self, settings: &Settings) -> Result<&Template> {
        if let Some(template) = self.template.get() {
            return Ok(template);
        }
        let template = match settings.pod_template.clone() {
            Some(path) => run_blocking(move || Template::read(&path)).await?,
            None => Template::default(),
        };
        Ok(self.template.get_or_init(|| template))
    }

    pub(crate) async fn connect(&self, settings: &Settings) -> Result<Arc<Connection>> {
        let slot = self.slot(Handle::current().id());
        let mut slot = slot.lock().await;
        if let Some(connection) = slot.upgrade().filter(|connection| connection.is_fresh()) {
            return Ok(connection);
        }
        let connection = Connection::open(settings).await?;
        *slot = Arc::downgrade(&connection);
        Ok(connection)
    }

    pub(crate) fn suspect(&self, node: &str) {
        lock(&self.suspects).insert(node.into(), Instant::now());
    }

    pub(crate) fn suspects(&self) -> Vec<String> {
        let mut suspects = lock(&self.suspects);
        suspects.retain(|_, since| since.elapsed() < SUSPICION);
        suspects.keys().cloned().collect()
    }

    fn slot(&self, executor: Id) -> Slot {
        let mut all = lock(&self.connections);
        all.retain(|(_, slot)| {
            Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|held| held.strong_count() > 0)
        });
        match all.iter().find(|(id, _)| *id == executor) {
            Some((_, slot)) => slot.clone(),
            None => all.push_mut((executor, Slot::default())).1.clone(),
        }
    }
}
