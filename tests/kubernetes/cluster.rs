//! The lab's cluster, as its administrator sees it. The backend has only the rights of `deploy/kubernetes.yaml`.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use plimsoll::{Child, ExecutionResult, KubernetesSandbox, Plimsoll, Request, Sandbox};
use serde_json::Value;
use tempfile::NamedTempFile;

/// The address at which pods reach the namespace that the tests run in.
pub(crate) const BRIDGE: &str = "10.77.0.1";
pub(crate) const IMAGE: &str = "lab.test/debian:1";
pub(crate) const WAIT: Duration = Duration::from_secs(150);

/// Runs its command line when it is dropped, so that a check which fails leaves the cluster as it was.
pub(crate) struct Undo(pub(crate) String);

impl Drop for Undo {
    fn drop(&mut self) {
        admin(&self.0);
    }
}

pub(crate) fn runc() -> KubernetesSandbox {
    KubernetesSandbox::new().image(IMAGE)
}

pub(crate) fn gvisor() -> KubernetesSandbox {
    runc().runtime_class("gvisor")
}

pub(crate) fn on(backend: KubernetesSandbox) -> Plimsoll {
    Plimsoll::builder(backend.tier()).backend(backend).build()
}

/// The file must outlive the backend's first use.
pub(crate) fn with_template(
    backend: KubernetesSandbox,
    text: &str,
) -> (KubernetesSandbox, NamedTempFile) {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    (backend.pod_template(file.path()), file)
}

pub(crate) fn pinned_to(
    node: &str,
    backend: KubernetesSandbox,
) -> (KubernetesSandbox, NamedTempFile) {
    with_template(backend, &format!("spec: {{nodeSelector: {{kubernetes.io/hostname: {node}}}}}"))
}

pub(crate) fn sh(script: &str) -> Request {
    Request::new("sh").args(["-c", script]).timeout(WAIT)
}

/// Runs a line of shell as the administrator, and returns what it printed, or its complaint.
pub(crate) fn try_admin(script: &str) -> Result<String, String> {
    let mut command = Command::new("bash");
    command.args(["-ec", script]).env("KUBECONFIG", std::env::var("LAB_ADMIN").unwrap());
    let output = command.stdin(Stdio::null()).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

pub(crate) fn admin(script: &str) -> String {
    try_admin(script).unwrap_or_else(|complaint| panic!("{script}: {complaint}"))
}

/// Makes these objects, until the returned value is dropped.
pub(crate) fn apply(yaml: &str) -> Undo {
    admin(&format!("kubectl apply -f - << 'END'\n{yaml}\nEND"));
    Undo(format!("kubectl delete --wait=false -f - << 'END'\n{yaml}\nEND"))
}

pub(crate) fn pod_name(result: &ExecutionResult) -> &str {
    result.evidence()["pod"].strip_prefix("plimsoll/").unwrap()
}

pub(crate) fn pods() -> Vec<Value> {
    let list: Value = serde_json::from_str(&admin("kubectl get pods -o json")).unwrap();
    list["items"].as_array().unwrap().clone()
}

pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + WAIT;
    while !holds().await {
        assert!(Instant::now() < deadline, "it never came about that {what}");
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

/// A command that has printed a line and now waits, and the name of its pod, which must be the only one.
pub(crate) async fn start_waiting(sandbox: &Plimsoll) -> (Child, String) {
    until("no pod is left", async || pods().is_empty()).await;
    let mut child = sandbox.spawn(sh("echo once; sleep 600")).await.unwrap();
    child.read().await.unwrap();
    (child, pods()[0]["metadata"]["name"].as_str().unwrap().into())
}
