//! What the process tier has in place of namespaces: it works, and it opens nothing.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

mod canaries;
mod works;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use plimsoll::{ContainerSandbox, ProcessSandbox, Request, Sandbox};
use plimsoll_conformance::Suite;

/// Runs a file of `scripts`, beside the module that they share.
macro_rules! script {
    ($name:literal) => {
        $crate::python(include_str!(concat!("scripts/", $name, ".py")))
    };
}
use script;

fn main() -> ExitCode {
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    // Real namespaces show that the scripts expect what Linux does.
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    let mut suite =
        works::add(works::add(Suite::new(), "process", &process), "container", &container);
    suite = canaries::add(suite, "process", &process);
    for abi in 1..=9 {
        let capped: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new().landlock_cap(abi));
        suite = canaries::add(suite, &format!("process-abi-{abi}"), &capped);
    }
    suite.run()
}

fn python(script: &str) -> Request {
    // The command may start in another folder.
    Request::new("sh")
        .args(["-c", r#"exec python3 "$HOME/../work/main.py" "$@""#, "sh"])
        .file("main.py", script)
        .file("checking.py", include_str!("scripts/checking.py"))
        .timeout(Duration::from_secs(300))
}
