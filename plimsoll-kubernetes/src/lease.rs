//! The owner of a caller's pods, by which the cluster itself deletes them once the caller is gone.
//!
//! It is a Job that runs nothing. The caller keeps moving its deadline. When that passes, the Job fails and is
//! deleted at once, and the garbage collector deletes the pods that it owned.

use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use hyper::Method;
use plimsoll_core::Result;
use plimsoll_core::internal::{lock, random_id};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::api::{Api, labels};
use crate::manifest;

pub(crate) const RENEWAL_INTERVAL: Duration = Duration::from_secs(15);
/// A dead connection must leave time for another try.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(10);
const TERM: Duration = Duration::from_secs(60);

pub(crate) struct Lease {
    path: String,
    /// For a pod's `ownerReferences`.
    pub(crate) owner: Value,
    taken: Instant,
    /// By the clock that goes on while the machine sleeps.
    renewed: Mutex<SystemTime>,
}

impl Lease {
    pub(crate) async fn take(api: &Api, image: &str) -> Result<Lease> {
        let name = format!("plimsoll-caller-{}", &random_id()?[..16]);
        let jobs = format!("/apis/batch/v1/namespaces/{}/jobs", api.namespace);
        let container = json!({"name": "unused", "image": image, "securityContext": manifest::security_context()});
        let job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": labels()},
            "spec": {
                "parallelism": 0,
                "completions": 1,
                "activeDeadlineSeconds": TERM.as_secs(),
                "ttlSecondsAfterFinished": 0,
                "template": {"spec": {"restartPolicy": "Never", "containers": [container]}},
            },
        });
        let (taken, renewed) = (Instant::now(), SystemTime::now().into());
        let made = api.create(&jobs, &job).await.map_err(|e| api.failed("create a Job", &e))?;
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": made["metadata"]["uid"]});
        Ok(Lease { path: format!("{jobs}/{name}"), owner, taken, renewed })
    }

    /// It is not after the caller was stopped, or could not reach the cluster.
    pub(crate) fn is_fresh(&self) -> bool {
        lock(&self.renewed).elapsed().is_ok_and(|age| age < TERM - RENEWAL_INTERVAL)
    }

    pub(crate) async fn renew(&self, api: &Api) -> Result<()> {
        let (now, could_lapse) = (SystemTime::now(), !self.is_fresh());
        let patch =
            json!({"spec": {"activeDeadlineSeconds": (self.taken.elapsed() + TERM).as_secs()}});
        let patched = timeout(RENEWAL_TIMEOUT, api.call(Method::PATCH, &self.path, Some(&patch)));
        let patched = patched.await.unwrap_or_else(|late| Err(kube::Error::Service(late.into())));
        patched.map_err(|error| api.failed("renew a Job", &error))?;
        // The Job may have failed already, and be on its way out.
        if !could_lapse {
            *lock(&self.renewed) = now;
        }
        Ok(())
    }
}
