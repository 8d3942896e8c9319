//! The session that the tools share, and its forks. It is opened on first need, and again once it has ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use plimsoll::{Error, Job, Plimsoll, Result, Session, Snapshot, Spec};
use plimsoll_core::internal::lock;
use plimsoll_core::internal::units::Time;
use tokio::sync::Mutex;

use super::leave::Leave;

const MAX_USERS: usize = 32;

pub(super) struct SessionManager {
    sandbox: Plimsoll,
    spec: Spec,
    timeout: Option<Duration>,
    pub(super) max_reply: usize,
    /// No number is given out twice, so a stale one names no job of a later sandbox.
    pub(super) next_job: AtomicUsize,
    next_session: AtomicUsize,
    pub(super) leave: Leave,
    open: Mutex<Option<Arc<OpenSession>>>,
    /// The forked sessions that the tools do not act in now.
    pub(super) others: Mutex<Vec<Arc<OpenSession>>>,
    pub(super) snapshots: Mutex<Vec<Snapshot>>,
}

pub(super) struct OpenSession {
    pub(super) number: usize,
    pub(super) session: Arc<Session>,
    pub(super) jobs: std::sync::Mutex<BTreeMap<usize, Arc<Job>>>,
    /// Each has a lasting shell of its own.
    users: std::sync::Mutex<BTreeMap<String, Arc<Session>>>,
}

impl OpenSession {
    pub(super) fn as_user(&self, name: &str) -> Result<Arc<Session>> {
        let mut users = lock(&self.users);
        if users.len() == MAX_USERS && !users.contains_key(name) {
            return Err(Error::invalid(format!(
                "this sandbox has had {MAX_USERS} users: use one of those"
            )));
        }
        let new = self.session.as_user(name)?;
        Ok(users.entry(name.into()).or_insert(new.into()).clone())
    }
}

impl SessionManager {
    pub(super) fn new(
        sandbox: Plimsoll,
        spec: Spec,
        timeout: Option<Duration>,
        max_reply: usize,
        leave: Leave,
    ) -> SessionManager {
        SessionManager {
            sandbox,
            spec,
            timeout,
            max_reply,
            next_job: 1.into(),
            next_session: 1.into(),
            leave,
            open: Mutex::default(),
            others: Mutex::default(),
            snapshots: Mutex::default(),
        }
    }

    pub(super) async fn current(&self) -> Result<Arc<OpenSession>> {
        let mut open = self.open.lock().await;
        if let Some(current) = &*open {
            return Ok(current.clone());
        }
        let session = self.sandbox.session(self.spec.clone()).await?;
        Ok(open.insert(self.number(session)).clone())
    }

    pub(super) fn number(&self, session: Session) -> Arc<OpenSession> {
        let number = self.next_session.fetch_add(1, Relaxed);
        Arc::new(OpenSession {
            number,
            session: session.into(),
            jobs: Default::default(),
            users: Default::default(),
        })
    }

    /// Replaces the session with one that starts from `snapshot`.
    pub(super) async fn restore(&self, snapshot: Snapshot) -> Result<Arc<OpenSession>> {
        let mut open = self.open.lock().await;
        close(open.take()).await;
        let session = self.sandbox.session(self.spec.clone().snapshot(snapshot)).await?;
        Ok(open.insert(self.number(session)).clone())
    }

    pub(super) async fn switch(&self, number: usize, closes: bool) -> Result<Arc<OpenSession>> {
        let (mut open, mut others) = (self.open.lock().await, self.others.lock().await);
        let Some(position) = others.iter().position(|other| other.number == number) else {
            let known = Vec::from_iter(others.iter().map(|other| other.number));
            return Err(Error::invalid(format!(
                "there is no other session {number}, only {known:?}"
            )));
        };
        let chosen = others.remove(position);
        let left = open.replace(chosen.clone());
        if closes {
            close(left).await
        } else {
            others.extend(left)
        }
        Ok(chosen)
    }

    pub(super) async fn close_all(&self) {
        self.reset().await;
        for other in self.others.lock().await.drain(..) {
            close(Some(other)).await;
        }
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
