//! The sandboxes of one server. A call names its own with the `session` argument.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use plimsoll::{Error, Result};
use plimsoll_core::internal::lock;
use serde_json::Value;

use super::session::{SessionManager, Settings};

const MAX_NAMED: usize = 64;
const MAX_NAME_BYTES: usize = 64;

pub(super) struct Conversations {
    pub(super) settings: Arc<Settings>,
    idle_timeout: Duration,
    /// By name, with the time of the last call. Calls without a name share the empty one.
    all: Mutex<BTreeMap<String, (Arc<SessionManager>, Instant)>>,
}

impl Conversations {
    pub(super) fn new(settings: Settings, idle_timeout: Duration) -> Conversations {
        Conversations { settings: settings.into(), idle_timeout, all: Mutex::default() }
    }

    /// `argument` is the call's `session`.
    pub(super) fn find(&self, argument: Option<Value>) -> Result<Arc<SessionManager>> {
        // It also names a folder for collected files.
        let is_name = |name: &str| {
            name.len() <= MAX_NAME_BYTES
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let name = match argument {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(name)) if is_name(&name) => name,
            Some(_) => {
                return Err(Error::invalid(format!(
                    "`session` is a name of up to {MAX_NAME_BYTES} letters, digits, - and _"
                )));
            }
        };
        let mut all = lock(&self.all);
        let is_full = |all: &BTreeMap<String, _>| {
            all.keys().filter(|name| !name.is_empty()).count() >= MAX_NAMED
        };
        if !name.is_empty() && !all.contains_key(&name) && is_full(&all) {
            // These sandboxes have closed by themselves.
            all.retain(|_, (own, used)| {
                Arc::strong_count(own) > 1 || used.elapsed() < self.idle_timeout
            });
            if is_full(&all) {
                return Err(Error::invalid(format!(
                    "this server has {MAX_NAMED} sessions: use one of those, or wait until one has been idle for long enough"
                )));
            }
        }
        let new =
            || (SessionManager::new(self.settings.clone(), name.clone()).into(), Instant::now());
        let (sessions, used) = all.entry(name.clone()).or_insert_with(new);
        *used = Instant::now();
        Ok(sessions.clone())
    }

    /// Restarts the idle time of a conversation whose call has ended.
    pub(super) fn touch(&self, sessions: &SessionManager) {
        if let Some((_, used)) = lock(&self.all).get_mut(&sessions.name) {
            *used = Instant::now();
        }
    }

    pub(super) async fn close_all(&self) {
        let all = std::mem::take(&mut *lock(&self.all));
        for (sessions, _) in all.into_values() {
            sessions.close_all().await;
        }
    }
}
