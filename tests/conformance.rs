//! The conformance suite on each built-in backend, and again with weaker means than this host has.

use std::process::ExitCode;
use std::sync::Arc;

use plimsoll::{ContainerSandbox, GvisorSandbox, Plimsoll, ProcessSandbox};
use plimsoll_conformance::Suite;

fn main() -> ExitCode {
    let mut suite = Suite::new();
    for backend in Plimsoll::built_in() {
        suite = suite.conformance(backend.name(), backend.clone(), &[]);
    }
    for abi in 1..=9 {
        // The broker takes on more work below ABIs 3 and 6.
        let groups =
            if [2, 5].contains(&abi) { &["canaries", "commands"][..] } else { &["canaries"] };
        let backend = Arc::new(ProcessSandbox::new().landlock_cap(abi));
        suite = suite.conformance(&format!("weaker::process-abi-{abi}"), backend, groups);
    }
    let process = Arc::new(ProcessSandbox::new().without_cgroups());
    let container = Arc::new(ContainerSandbox::new().without_cgroups().landlock_cap(0));
    let gvisor = Arc::new(GvisorSandbox::new().without_cgroups());
    suite
        .conformance("weaker::gvisor-no-cgroup", gvisor, &["limits"])
        .conformance("weaker::process-no-cgroup", process, &["limits", "sessions"])
        .conformance(
            "weaker::container-bare",
            container,
            &["canaries", "grants", "limits", "sessions"],
        )
        .run()
}
