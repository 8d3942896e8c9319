//! Waits for a pod to run, and says why if it does not.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use kube::core::WatchEvent;
use plimsoll_core::{Error, ErrorKind, Result};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::api::{is_passing, items, quote, text};
use crate::pod::{PodHandle, ending};

/// The kubelet would try again for ever.
const HOPELESS: [&str; 6] = [
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
];
/// A runtime that a node lacks shows only in the events, which are read this often while a node holds the pod up.
const EVENTS_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Start<'a> {
    pub(crate) handle: &'a PodHandle,
    /// As it was last seen.
    pub(crate) pod: Value,
    /// Whether to wait for room, which an autoscaler may make.
    pub(crate) waits_for_room: bool,
    /// Whether the kubelet has put off the pull, since it had too many at once.
    pub(crate) was_throttled: bool,
}

impl Start<'_> {
    pub(crate) async fn until_running(&mut self, deadline: Instant) -> Result<()> {
        match timeout_at(deadline, self.follow()).await {
            Ok(outcome) => outcome,
            Err(_) => Err(self.gave_up("did not start in time").await),
        }
    }

    /// Its name, once the pod has one.
    pub(crate) fn node(&self) -> Option<&str> {
        self.pod["spec"]["nodeName"].as_str()
    }

    async fn follow(&mut self) -> Result<()> {
        let api = self.handle.api();
        loop {
            let outcome = match self.watch().await {
                Ok(Some(outcome)) => return outcome,
                // The watch has ended, as when the API server restarts.
                Ok(None) => {
                    sleep(RETRY_INTERVAL).await;
                    api.get(&self.handle.path()).await.map(|pod| self.pod = pod)
                }
                Err(error) => Err(error),
            };
            match outcome {
                Err(error) if is_passing(&error) => sleep(RETRY_INTERVAL).await,
                Err(error) => return Err(api.failed("watch the pod", &error)),
                Ok(()) => {}
            }
        }
    }

    async fn watch(&mut self) -> kube::Result<Option<Result<()>>> {
        let (api, name) = (self.handle.api(), &self.handle.name);
        let since = text(&self.pod["metadata"]["resourceVersion"]);
        let query =
            format!("pods?watch=1&fieldSelector=metadata.name%3D{name}&resourceVersion={since}");
        let mut changes = pin!(api.watch(&api.in_namespace(&query)).await?);
        loop {
            if let Some(outcome) = self.judge().await {
                return Ok(Some(outcome));
            }
            match timeout(EVENTS_INTERVAL, changes.next()).await {
                Ok(Some(Ok(WatchEvent::Added(pod) | WatchEvent::Modified(pod)))) => self.pod = pod,
                Ok(Some(Ok(WatchEvent::Deleted(_)))) => {
                    return Ok(Some(Err(self.gave_up("was deleted before it ran").await)));
                }
                Ok(_) => return Ok(None),
                Err(_) if self.node().is_some() && self.has_no_runtime().await => {
                    return Ok(Some(Err(self.gave_up("cannot be set up").await)));
                }
                Err(_) => {}
            }
        }
    }

    /// `None` while it is worth waiting.
    async fn judge(&mut self) -> Option<Result<()>> {
        let state = &self.pod["status"]["containerStatuses"][0]["state"];
        let what = if let Some(loss) = ending(&self.pod) {
            let advice = if loss.is_out_of_memory { ": raise its limit" } else { "" };
            format!("did not start, since {}{advice}", loss.cause)
        } else if state["running"].is_object() {
            return Some(Ok(()));
        } else if is_hopeless(&state["waiting"], &mut self.was_throttled) {
            "cannot start with its image".into()
        } else if !self.waits_for_room && self.unschedulable().is_some() {
            "cannot be put on another node".into()
        } else {
            return None;
        };
        Some(Err(self.gave_up(&what).await))
    }

    fn unschedulable(&self) -> Option<&Value> {
        let conditions = items(&self.pod["status"]["conditions"]);
        conditions.iter().find(|condition| condition["reason"] == "Unschedulable")
    }

    /// One failure may pass, and so may any lack of addresses.
    async fn has_no_runtime(&self) -> bool {
        let warnings = self.warnings().await;
        let failures = warnings.iter().filter(|event| event["reason"] == "FailedCreatePodSandBox");
        let failures = failures.filter(|event| !text(&event["message"]).contains("network"));
        failures.map(|event| event["count"].as_u64().unwrap_or(1)).sum::<u64>() > 1
    }

    /// They only add to an error, so a failure to read them is none.
    async fn warnings(&self) -> Vec<Value> {
        let (api, name) = (self.handle.api(), &self.handle.name);
        let query = format!("events?fieldSelector=type%3DWarning,involvedObject.name%3D{name}");
        match timeout(EVENTS_INTERVAL, api.get(&api.in_namespace(&query))).await {
            Ok(Ok(events)) => items(&events["items"]).to_vec(),
            _ => Vec::new(),
        }
    }

    /// `what` is worded to follow "the pod".
    async fn gave_up(&self, what: &str) -> Error {
        let (kind, fix) = match self.unschedulable() {
            Some(_) => (
                ErrorKind::Capacity,
                ". Add a node that fits, or lower the limits or the template's requests",
            ),
            None => (ErrorKind::SetupFailed, ""),
        };
        let warnings = self.warnings().await;
        let waiting = &self.pod["status"]["containerStatuses"][0]["state"]["waiting"];
        let telling = Some(waiting).filter(|waiting| waiting["message"].is_string());
        let said = match telling.or(self.unschedulable()).or(warnings.last()) {
            Some(said) => format!(
                ": {}",
                quote(&format!("{}: {}", text(&said["reason"]), text(&said["message"])))
            ),
            None if waiting.is_object() => {
                format!(
                    ": it was still in {}. A large image may need a longer start timeout",
                    quote(text(&waiting["reason"]))
                )
            }
            None => String::new(),
        };
        let place = self.node().map(|node| format!(" on the node {node:?}")).unwrap_or_default();
        Error::new(kind, format!("the pod {}{place} {what}{said}{fix}", self.handle.name))
    }
}

/// The back-off after a pull does not always repeat why that failed.
fn is_hopeless(waiting: &Value, was_throttled: &mut bool) -> bool {
    let reason = text(&waiting["reason"]);
    *was_throttled = text(&waiting["message"]).contains("pull QPS exceeded")
        || *was_throttled && reason == "ImagePullBackOff";
    HOPELESS.contains(&reason) && !*was_throttled
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pull_that_the_kubelet_put_off_is_waited_for() {
        let mut was_throttled = false;
        for (reason, message, expected) in [
            ("ErrImagePull", "pull QPS exceeded", false),
            ("ImagePullBackOff", "Back-off pulling image", false),
            ("ErrImagePull", "not found", true),
            ("ImagePullBackOff", "Back-off pulling image", true),
        ] {
            let waiting = serde_json::json!({"reason": reason, "message": message});
            assert_eq!(super::is_hopeless(&waiting, &mut was_throttled), expected, "{waiting}");
        }
    }
}
