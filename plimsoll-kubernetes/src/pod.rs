//! One pod, from just before it is created until it is deleted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hyper::Method;
use plimsoll_core::Result;
use plimsoll_core::backend::async_trait;
use plimsoll_supervisor::pod::{Loss, Pod};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use crate::api::{Api, has_code, is_passing, items, quote, text};
use crate::connection::Connection;

/// How long the kubelet gets to report how a container has ended.
const STATUS_TIMEOUT: Duration = Duration::from_secs(10);
const DELETE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a deletion that nobody waits for.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(600);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Dropping it deletes the pod.
pub(crate) struct PodHandle {
    connection: Arc<Connection>,
    pub(crate) name: String,
    /// It has been deleted, or that is under way in the background.
    is_settled: AtomicBool,
}

impl PodHandle {
    pub(crate) fn new(connection: Arc<Connection>, name: String) -> PodHandle {
        PodHandle { connection, name, is_settled: false.into() }
    }

    pub(crate) fn api(&self) -> &Api {
        &self.connection.api
    }

    pub(crate) fn path(&self) -> String {
        self.api().in_namespace(&format!("pods/{}", self.name))
    }

    /// For a pod that the API server has refused to make.
    pub(crate) fn forget(&self) {
        self.is_settled.store(true, Relaxed);
    }
}

#[async_trait]
impl Pod for PodHandle {
    async fn find_loss(&self, is_silent: bool) -> Loss {
        let mut cause = match is_silent {
            true => "it stopped answering: its node may be lost, or cut off".to_owned(),
            false => "its stream ended while it ran, as when the API server, the kubelet or the runtime restarts".into(),
        };
        let look = async {
            loop {
                match self.api().get(&self.path()).await {
                    Ok(pod) => match ending(&pod) {
                        None if !is_silent => {}
                        ending => return ending,
                    },
                    Err(error) if has_code(&error, 404) => {
                        return Some(lost("it was deleted".into()));
                    }
                    Err(error) => {
                        cause = format!(
                            "its stream ended, and {}",
                            self.api().failed("read it", &error)
                        )
                    }
                }
                sleep(RETRY_INTERVAL).await;
            }
        };
        let found = timeout_at(Instant::now() + STATUS_TIMEOUT, look).await.ok().flatten();
        let loss = found.unwrap_or_else(|| lost(cause));
        Loss { cause: format!("the pod {} is lost, since {}", self.name, loss.cause), ..loss }
    }

    async fn delete(&self) -> Result<()> {
        if !self.is_settled.load(Relaxed) {
            delete(self.api(), &self.path(), DELETE_TIMEOUT).await?;
            self.forget();
        }
        Ok(())
    }

    fn abandon(&self) {
        // Without an executor the stream has ended, and so the pod. Its lease deletes it.
        let Ok(executor) = tokio::runtime::Handle::try_current() else { return };
        if !self.is_settled.swap(true, Relaxed) {
            let (connection, path) = (self.connection.clone(), self.path());
            executor.spawn(async move {
                if let Err(error) = delete(&connection.api, &path, BACKGROUND_TIMEOUT).await {
                    tracing::warn!(reason = ?error.to_string(), "could not remove a sandbox");
                }
            });
        }
    }
}

impl Drop for PodHandle {
    fn drop(&mut self) {
        self.abandon();
    }
}

/// Why the pod has ended or is about to, if its status says so.
pub(crate) fn ending(pod: &Value) -> Option<Loss> {
    let status = &pod["status"];
    let ended = &status["containerStatuses"][0]["state"]["terminated"];
    let disruption = items(&status["conditions"]).iter().find(|c| c["type"] == "DisruptionTarget");
    let said =
        |what: &Value| quote(&format!("{}: {}", text(&what["reason"]), text(&what["message"])));
    Some(if let Some(disruption) = disruption.filter(|condition| condition["status"] == "True") {
        lost(format!("it was evicted ({})", said(disruption)))
    } else if pod["metadata"]["deletionTimestamp"].is_string() {
        lost("it was deleted".into())
    } else if status["reason"].is_string() {
        lost(format!("its node ended it ({})", said(status)))
    } else if ended["reason"] == "OOMKilled" {
        Loss { is_out_of_memory: true, cause: "it has run out of memory".into() }
    } else if ended["exitCode"] == 0 {
        lost(
            "it ended itself. It does so when its stream breaks, when its caller is silent for a minute, and when \
             the code kills its supervisor"
                .into(),
        )
    } else if ended.is_object() {
        lost(format!("its container ended with status {} ({})", ended["exitCode"], said(ended)))
    } else {
        return None;
    })
}

fn lost(cause: String) -> Loss {
    Loss { is_out_of_memory: false, cause }
}

/// With no grace, so that it goes even if its node does not answer. It has ended itself, or soon will.
async fn delete(api: &Api, path: &str, timeout: Duration) -> Result<()> {
    let (path, deadline) = (format!("{path}?gracePeriodSeconds=0"), Instant::now() + timeout);
    let mut pause = RETRY_INTERVAL;
    loop {
        match api.call(Method::DELETE, &path, None).await {
            Err(error) if is_passing(&error) && Instant::now() + pause < deadline => {
                sleep(pause).await
            }
            Err(error) if !has_code(&error, 404) => {
                return Err(api.failed("delete the pod", &error));
            }
            _ => return Ok(()),
        }
        pause = (pause * 2).min(DELETE_TIMEOUT);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_deletion_is_not_blamed_on_an_earlier_lack_of_memory() {
        let state = serde_json::json!({"terminated": {"reason": "OOMKilled", "exitCode": 0}});
        let mut pod = serde_json::json!({"status": {"containerStatuses": [{"state": state}]}});
        assert!(super::ending(&pod).unwrap().is_out_of_memory);
        pod["metadata"]["deletionTimestamp"] = "now".into();
        assert!(!super::ending(&pod).unwrap().is_out_of_memory);
    }
}
