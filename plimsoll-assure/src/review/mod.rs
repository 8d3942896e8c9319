//! The reviewer's page.

cfg_if::cfg_if! {
    if #[cfg(target_os = "linux")] {
        mod access;
        mod accounts;
        mod chart;
        mod cluster;
        mod log;
        mod page;
        mod status;
        mod timeline;
        mod usage;
        mod words;
    }
}

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use plimsoll_core::internal::run_blocking;
use plimsoll_core::{Error, Result, Sandbox};

use crate::policy::Policy;

/// One self-contained HTML page: the floors, real use, the latest acceptance results, and who can change them.
#[must_use]
pub struct Review {
    policy: Policy,
    backends: Vec<Arc<dyn Sandbox>>,
    period: Period,
}

#[derive(Clone, Copy, Debug, Default)]
struct Period {
    since: Option<SystemTime>,
    until: Option<SystemTime>,
}

impl Review {
    /// Whether a result still holds is judged against `backends`, as they are now. Nothing is launched.
    pub fn new(policy: &Policy, backends: impl IntoIterator<Item = Arc<dyn Sandbox>>) -> Review {
        Review {
            policy: policy.clone(),
            backends: Vec::from_iter(backends),
            period: Period::default(),
        }
    }

    /// Counts only the use from this moment on. The whole log is checked all the same.
    pub fn since(mut self, time: SystemTime) -> Review {
        self.period.since = Some(time);
        self
    }

    /// Counts only the use before this moment.
    pub fn until(mut self, time: SystemTime) -> Review {
        self.period.until = Some(time);
        self
    }

    /// Makes the page.
    pub async fn page(self) -> Result<String> {
        self.period.validate()?;
        #[cfg(target_os = "linux")]
        return make_page(&self.policy, self.backends, self.period).await;
        #[cfg(not(target_os = "linux"))]
        Err(crate::os::needs_linux("the reviewer's page"))
    }
}

impl fmt::Debug for Review {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Review")
            .field("policy", &self.policy.path())
            .field("period", &self.period)
            .finish_non_exhaustive()
    }
}

impl Period {
    fn validate(self) -> Result<()> {
        /// The seconds from 1970 to the year 10000, which are all that a log's times can be.
        const MAX_SECONDS: u64 = 253_402_300_800;
        let fits = |time: SystemTime| {
            time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|age| age.as_secs() < MAX_SECONDS)
        };
        if !self.since.into_iter().chain(self.until).all(fits) {
            return Err(Error::invalid("the period is out of range: use years from 1970 to 9999"));
        }
        if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            return Err(Error::invalid("the period is empty: make `since` earlier than `until`"));
        }
        Ok(())
    }

    fn contains(self, time: SystemTime) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time < until)
    }
}

/// The [`Review`] of the whole log.
pub async fn review_page(
    policy: &Policy,
    backends: impl IntoIterator<Item = Arc<dyn Sandbox>>,
) -> Result<String> {
    Review::new(policy, backends).page().await
}

#[cfg(target_os = "linux")]
async fn make_page(
    policy: &Policy,
    backends: Vec<Arc<dyn Sandbox>>,
    period: Period,
) -> Result<String> {
    let own = policy.clone();
    let snapshot = run_blocking(move || own.current()).await?;
    let mut classes = Vec::new();
    for class in &snapshot.classes {
        classes.push(status::ClassStatus::find(policy, &snapshot, class, &backends).await?);
    }
    let mut administrators = Vec::new();
    for backend in &backends {
        let mut statuses = classes.iter().flat_map(|class| &class.backends);
        if statuses.any(|status| status.backend == backend.name() && !status.nodes.is_empty()) {
            administrators.push(backend.administrators().await);
        }
    }
    let policy = policy.clone();
    run_blocking(move || {
        let mut places = vec![
            ("the policy".to_owned(), policy.path().to_owned()),
            ("the audit log".to_owned(), snapshot.log.path.clone()),
            ("the acceptance reports".to_owned(), snapshot.state_dir.join("acceptance/latest")),
        ];
        places.extend(snapshot.log.key.clone().map(|key| ("the signing key".to_owned(), key)));
        places.extend(std::env::current_exe().map(|own| ("Plimsoll itself".to_owned(), own)));
        places.extend(classes.iter().flat_map(|class| class.places.clone()));
        let access = access::survey(places);
        Ok(page::render(&policy, &snapshot, &classes, &access, &administrators, period)
            .into_string())
    })
    .await
}
