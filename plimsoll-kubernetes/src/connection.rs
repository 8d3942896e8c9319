//! A client, with what all of its pods share: their owner, and the supervisor's executable.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::Result;
use tokio::sync::OnceCell;

use crate::api::Api;
use crate::lease::{self, Lease};
use crate::program;
use crate::settings::Settings;

/// A connection that no pod has used for this many renewals is given up.
const MAX_IDLE_RENEWALS: u32 = 4;
/// After a renewal has failed.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Connection {
    pub(crate) api: Api,
    /// It is taken for the first pod, so that a caller who only looks changes nothing.
    lease: OnceCell<Lease>,
}

impl Connection {
    pub(crate) async fn open(settings: &Settings) -> Result<Arc<Connection>> {
        let connection = Connection { api: Api::new(settings).await?, lease: OnceCell::new() };
        let connection = Arc::new(connection);
        tokio::spawn(keep(connection.clone()));
        Ok(connection)
    }

    /// Whether a new pod may be given to its lease.
    pub(crate) fn is_fresh(&self) -> bool {
        self.lease.get().is_none_or(Lease::is_fresh)
    }

    /// Readies the namespace for pods, and returns their owner.
    pub(crate) async fn prepare(&self, image: &str) -> Result<&Lease> {
        let prepare = async || {
            let (lease, ()) =
                tokio::try_join!(Lease::take(&self.api, image), program::upload(&self.api))?;
            Ok(lease)
        };
        self.lease.get_or_try_init(prepare).await
    }
}

/// Holds the connection and renews its lease, for as long as it has pods and a little longer.
async fn keep(connection: Arc<Connection>) {
    let (mut idle, mut pause) = (0, lease::RENEWAL_INTERVAL);
    let mut connection = connection;
    loop {
        tokio::time::sleep(pause).await;
        idle = if Arc::strong_count(&connection) > 1 { 0 } else { idle + 1 };
        if idle >= MAX_IDLE_RENEWALS {
            // A caller may have taken it this very moment.
            let Err(in_use) = Arc::try_unwrap(connection) else { return };
            connection = in_use;
        }
        let Some(lease) = connection.lease.get() else { continue };
        pause = match lease.renew(&connection.api).await {
            Ok(()) => lease::RENEWAL_INTERVAL,
            Err(error) => {
                tracing::warn!(reason = ?error.to_string(), "could not renew the pods' lease");
                RETRY_INTERVAL
            }
        };
    }
}
