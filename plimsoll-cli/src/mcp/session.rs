//! The session that one conversation's tools share, and its forks. It is opened on first need, and again once it has ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use plimsoll::{Error, Job, Request, Result, Session, Snapshot, Spec};
use plimsoll_core::Runner;
use plimsoll_core::internal::{SessionFiles, lock};
use tokio::sync::Mutex;

use super::leave::Leave;

const MAX_USERS: usize = 32;
const MAX_UNCOLLECTED: usize = 5;

/// What the operator has chosen, for all conversations.
pub(super) struct Settings {
    pub(super) sandbox: Runner,
    pub(super) spec: Spec,
    /// The files to copy into each sandbox, and to collect from it.
    pub(super) files: Request,
    /// For one call.
    pub(super) timeout: Option<Duration>,
    pub(super) max_reply: usize,
    pub(super) leave: Leave,
}

pub(super) struct SessionManager {
    pub(super) settings: Arc<Settings>,
    /// The `session` argument of its calls.
    pub(super) name: String,
    /// No number is given out twice, so a stale one names no job of a later sandbox.
    pub(super) next_job: AtomicUsize,
    next_session: AtomicUsize,
    open: Mutex<Option<Arc<OpenSession>>>,
    /// The forked sessions that the tools do not act in now.
    pub(super) others: Mutex<Vec<Arc<OpenSession>>>,
    pub(super) snapshots: Mutex<Vec<Snapshot>>,
}

pub(super) struct OpenSession {
    pub(super) number: usize,
    pub(super) session: Arc<Session>,
    files: Mutex<SessionFiles>,
    pub(super) jobs: std::sync::Mutex<BTreeMap<usize, Arc<Job>>>,
    /// Each has a lasting shell of its own.
    users: std::sync::Mutex<BTreeMap<String, Arc<Session>>>,
}

impl OpenSession {
    /// Says which files could not be collected.
    pub(super) async fn collect(&self) -> Vec<String> {
        let missed = self.files.lock().await.collect(&self.session).await;
        missed
            .iter()
            .take(MAX_UNCOLLECTED)
            .map(|file| format!("{:?} was not collected: {}.", file.name, file.reason))
            .collect()
    }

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
    pub(super) fn new(settings: Arc<Settings>, name: String) -> SessionManager {
        SessionManager {
            settings,
            name,
            next_job: 1.into(),
            next_session: 1.into(),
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
        let session = self.settings.sandbox.session(self.settings.spec.clone()).await?;
        Ok(open.insert(self.adopt(session, true).await?).clone())
    }

    pub(super) async fn collect(&self) -> Vec<String> {
        let Some(open) = self.open.lock().await.clone() else { return Vec::new() };
        open.collect().await
    }

    /// Only an empty session gets the operator's files. A copy has its own by now.
    pub(super) async fn adopt(&self, session: Session, is_empty: bool) -> Result<Arc<OpenSession>> {
        let files =
            SessionFiles::start(&session, &self.settings.files, self.name.as_ref(), is_empty)
                .await?;
        Ok(Arc::new(OpenSession {
            number: self.next_session.fetch_add(1, Relaxed),
            session: session.into(),
            files: files.into(),
            jobs: Default::default(),
            users: Default::default(),
        }))
    }

    /// Replaces the session with one that starts from `snapshot`.
    pub(super) async fn restore(&self, snapshot: Snapshot) -> Result<Arc<OpenSession>> {
        let mut open = self.open.lock().await;
        close(open.take()).await;
        let session =
            self.settings.sandbox.session(self.settings.spec.clone().snapshot(snapshot)).await?;
        Ok(open.insert(self.adopt(session, false).await?).clone())
    }

    pub(super) async fn switch(&self, number: usize, closes: bool) -> Result<Arc<OpenSession>> {
        let (mut open, mut others) = (self.open.lock().await, self.others.lock().await);
        let Some(position) = others.iter().position(|other| other.number == number) else {
            let known = Vec::from_iter(others.iter().map(|other| other.number));
            return Err(Error::invalid(format!("there is no other fork {number}, only {known:?}")));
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
        // A job may have written since the last call.
        self.collect().await.into_iter().for_each(crate::terminal::note);
        close(self.open.lock().await.take()).await;
    }

    /// The timeout for a call that asked for this many seconds.
    pub(super) fn timeout(&self, seconds: Option<f64>) -> Result<Option<Duration>> {
        let Some(seconds) = seconds else { return Ok(self.settings.timeout) };
        Duration::try_from_secs_f64(seconds)
            .map(Some)
            .map_err(|_| Error::invalid("timeout_seconds must be a positive number"))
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
