//! The executor and the live objects of one process.
//!
//! A fork has none of its parent's threads, so it makes its own, and leaves the parent's untouched.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use plimsoll_core::internal::{PerProcess, lock};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::object::Object;

/// Whatever is left after this dies with the process, and is removed by the next launch on this host.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// Sandboxes do their work in other processes.
const MAX_WORKERS: usize = 4;

#[derive(Default)]
pub(crate) struct Host {
    runtime: OnceLock<Runtime>,
    objects: Mutex<BTreeMap<u64, Arc<dyn Object>>>,
    last_id: AtomicU64,
}

/// The executor that every call must run on.
pub fn runtime() -> &'static Runtime {
    Host::current().runtime()
}

/// Ends all that is still open, and waits for its removal. Call it as the process exits.
pub fn shut_down() {
    let host = Host::current();
    let Some(runtime) = host.runtime.get() else { return };
    let objects: Vec<_> = lock(&host.objects).values().cloned().collect();
    let closing = async {
        let tasks = objects.iter().cloned().map(|object| async move { object.close().await });
        JoinSet::from_iter(tasks).join_all().await;
        for object in &objects {
            object.drain().await;
        }
    };
    let _ = runtime.block_on(async { tokio::time::timeout(EXIT_TIMEOUT, closing).await });
}

impl Host {
    pub(crate) fn current() -> &'static Host {
        static HOST: PerProcess<Host> = PerProcess::new(Host::default);
        &HOST
    }

    pub(crate) fn is_current(&self) -> bool {
        std::ptr::eq(self, Host::current())
    }

    pub(crate) fn add(&self, object: Arc<dyn Object>) -> u64 {
        let id = self.last_id.fetch_add(1, Relaxed);
        lock(&self.objects).insert(id, object);
        id
    }

    pub(crate) fn get(&self, id: u64) -> Option<Arc<dyn Object>> {
        lock(&self.objects).get(&id).cloned()
    }

    /// Closes an object on the executor, so a garbage collector can call it anywhere and never waits.
    pub(crate) fn release(&'static self, id: u64) {
        self.runtime().spawn(async move {
            let Some(object) = self.get(id) else { return };
            object.close().await;
            object.drain().await;
            lock(&self.objects).remove(&id);
        });
    }

    fn runtime(&self) -> &Runtime {
        self.runtime.get_or_init(|| {
            let workers =
                std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            builder.worker_threads(workers).thread_name("plimsoll").enable_all();
            builder.build().expect("the process has threads and file descriptors to spare")
        })
    }
}
