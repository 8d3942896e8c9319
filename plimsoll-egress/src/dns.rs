//! Looks up names, a bounded number at a time.
//!
//! `getaddrinfo` cannot be cancelled, and the code can pick names whose servers never answer. So lookups
//! get threads of their own: on Tokio's blocking pool they would hold up the checks of the limits.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use plimsoll_core::internal::{PerProcess, lock};
use tokio::sync::{OnceCell, Semaphore, oneshot};
use tokio::time::timeout;

use crate::rules::allow_list::{Destination, Host};

const MAX_LOOKUPS_PER_SANDBOX: usize = 8;
const MAX_LOOKUPS: usize = 128;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

/// The lookups of one sandbox.
pub(crate) struct Resolver {
    lookup: Lookup,
    slots: Arc<Semaphore>,
    /// Bounds the lookups of all sandboxes together.
    shared_slots: &'static Semaphore,
    /// Requests for one name share the lookup that is under way.
    pending: Mutex<HashMap<Destination, Weak<OnceCell<Answer>>>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LookupError {
    NoAnswer,
    /// It was never started.
    Busy,
}

type Answer = Result<Vec<SocketAddr>, LookupError>;
type Lookup = fn(&str, u16) -> io::Result<Vec<SocketAddr>>;

impl Resolver {
    pub(crate) fn of_system() -> Resolver {
        static SLOTS: PerProcess<Semaphore> = PerProcess::new(|| Semaphore::new(MAX_LOOKUPS));
        Resolver::new(&SLOTS, |name, port| Ok((name, port).to_socket_addrs()?.collect()))
    }

    pub(crate) fn new(shared_slots: &'static Semaphore, lookup: Lookup) -> Resolver {
        let slots = Arc::new(Semaphore::new(MAX_LOOKUPS_PER_SANDBOX));
        Resolver { lookup, slots, shared_slots, pending: Mutex::default() }
    }

    pub(crate) async fn resolve(&self, destination: &Destination) -> Answer {
        match &destination.host {
            Host::Address(address) => Ok(vec![SocketAddr::new(*address, destination.port)]),
            Host::Name(name) => {
                let answer = self.shared_answer(destination);
                answer.get_or_init(|| self.look_up(name.clone(), destination.port)).await.clone()
            }
        }
    }

    fn shared_answer(&self, destination: &Destination) -> Arc<OnceCell<Answer>> {
        let mut pending = lock(&self.pending);
        pending.retain(|_, answer| answer.strong_count() > 0);
        if let Some(answer) = pending.get(destination).and_then(Weak::upgrade) {
            return answer;
        }
        let answer = Arc::default();
        pending.insert(destination.clone(), Arc::downgrade(&answer));
        answer
    }

    async fn look_up(&self, name: String, port: u16) -> Answer {
        let slots =
            async { (self.slots.clone().acquire_owned().await, self.shared_slots.acquire().await) };
        let slots = timeout(LOOKUP_TIMEOUT, slots).await.map_err(|_| LookupError::Busy)?;
        let lookup = self.lookup;
        let (sender, answer) = oneshot::channel();
        let spawned = std::thread::Builder::new().name("plimsoll-dns".into()).spawn(move || {
            // The thread keeps its slots until it ends, also if nobody waits for it any more.
            let _slots = slots;
            let _ = sender.send(lookup(&name, port));
        });
        spawned.map_err(|_| LookupError::Busy)?;
        match timeout(LOOKUP_TIMEOUT, answer).await {
            Ok(Ok(Ok(found))) => Ok(found),
            _ => Err(LookupError::NoAnswer),
        }
    }
}

impl From<LookupError> for io::Error {
    fn from(error: LookupError) -> io::Error {
        match error {
            LookupError::NoAnswer => {
                io::Error::new(ErrorKind::NotFound, "its name does not resolve")
            }
            LookupError::Busy => {
                io::Error::new(ErrorKind::ResourceBusy, "too many names are being looked up")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;

    use tokio::task::JoinSet;

    use super::*;

    /// The clock is paused, so each timeout passes as soon as all tasks wait.
    #[tokio::test(start_paused = true)]
    #[expect(clippy::await_holding_lock, reason = "the lock is what stalls the lookups")]
    async fn stalled_lookups_take_a_bounded_number_of_threads() {
        static STALL: RwLock<()> = RwLock::new(());
        static SLOTS: Semaphore = Semaphore::const_new(MAX_LOOKUPS);
        let _stall = STALL.write().unwrap();
        let resolver =
            || Arc::new(Resolver::new(&SLOTS, |_, _| Ok(STALL.read().map(|_| vec![]).unwrap())));
        let started = async |resolver: &Arc<Resolver>, names: Vec<String>| {
            let mut calls = JoinSet::new();
            for name in names {
                let (resolver, host) = (resolver.clone(), Host::Name(name));
                calls.spawn(async move { resolver.resolve(&Destination { host, port: 1 }).await });
            }
            let answers = calls.join_all().await;
            answers.iter().filter(|answer| **answer != Err(LookupError::Busy)).count()
        };
        let distinct = || (0..50).map(|number| format!("n{number}.invalid")).collect();

        let first = resolver();
        assert_eq!(started(&first, vec!["same.invalid".into(); 100]).await, 100);
        assert_eq!(started(&first, distinct()).await, MAX_LOOKUPS_PER_SANDBOX - 1);
        assert_eq!(started(&first, distinct()).await, 0);
        let mut all = MAX_LOOKUPS_PER_SANDBOX;
        for _ in 0..20 {
            all += started(&resolver(), distinct()).await;
        }
        assert_eq!(all, MAX_LOOKUPS);
    }
}
