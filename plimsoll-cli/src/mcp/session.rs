//! The one session that the tools share. It is opened on first need, and again once it has ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use plimsoll::{Error, Job, Plimsoll, Result, Session, Spec};
use plimsoll_core::internal::units::Time;
use tokio::sync::Mutex;

pub(super) struct SessionManager {
    sandbox: Plimsoll,
    spec: Spec,
    timeout: Option<Duration>,
    pub(super) max_reply: usize,
    /// No number is given out twice, so a stale one names no job of a later sandbox.
    pub(super) next_job: AtomicUsize,
    open: Mutex<Option<Arc<OpenSession>>>,
}

pub(super) struct OpenSession {
    pub(super) session: Session,
    pub(super) jobs: std::sync::Mutex<BTreeMap<usize, Arc<Job>>>,
}

impl SessionManager {
    pub(super) fn new(
        sandbox: Plimsoll,
        spec: Spec,
        timeout: Option<Duration>,
        max_reply: usize,
    ) -> SessionManager {
        SessionManager {
            sandbox,
            spec,
            timeout,
            max_reply,
            next_job: 1.into(),
            open: Mutex::default(),
        }
    }

    pub(super) async fn current(&self) -> Result<Arc<OpenSession>> {
        let mut open = self.open.lock().await;
        if let Some(current) = &*open {
            return Ok(current.clone());
        }
        let session = self.sandbox.session(self.spec.clone()).await?;
        Ok(open.insert(Arc::new(OpenSession { session, jobs: Default::default() })).clone())
    }

    /// Closes a session that takes no more calls, unless another call already has.
    pub(super) async fn forget(&self, ended: &Arc<OpenSession>) {
        close(self.open.lock().await.take_if(|current| Arc::ptr_eq(current, ended))).await;
    }

    /// Calls that are still running in the session are cancelled.
    pub(super) async fn reset(&self) {
        close(self.open.lock().await.take()).await;
    }

    /// The timeout for a call that asked for this many seconds.
    pub(super) fn timeout(&self, seconds: Option<f64>) -> Result<Option<Duration>> {
        let Some(seconds) = seconds else { return Ok(self.timeout) };
        match (Duration::try_from_secs_f64(seconds), self.timeout) {
            (Err(_), _) => Err(Error::invalid("timeout_seconds must be a positive number")),
            (Ok(asked), Some(max)) if asked > max => Err(Error::invalid(format!(
                "the operator allows at most {} for one call: ask for less, or use a background job",
                Time(max)
            ))),
            (Ok(asked), _) => Ok(Some(asked)),
        }
    }
}

/// Call it with the lock held, so that its ports are free before the next session is opened.
async fn close(open: Option<Arc<OpenSession>>) {
    if let Some(open) = open
        && let Err(error) = open.session.close().await
    {
        crate::terminal::note(format!("{error}. The next start tries again"));
    }
}
