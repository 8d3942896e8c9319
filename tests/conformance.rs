//! The conformance suite on each built-in backend, and again with weaker means than this host has.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::sync::Arc;

use plimsoll::{
    ContainerSandbox, Controls, Enforcement, GvisorSandbox, Plimsoll, ProcessSandbox, Request,
};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};

fn main() -> ExitCode {
    let mut suite = Suite::new();
    for backend in Plimsoll::built_in() {
        suite = suite.conformance(backend.name(), backend.clone(), &[]);
        suite = checks!(suite, backend.name(), backend; it_declares_and_shows_exactly_its_controls);
    }
    // Each is skipped where the kernel's ABI is lower, and under `PLIMSOLL_REQUIRE` that is a failure.
    for abi in 1..=9 {
        // The broker takes on more work below ABIs 3 and 6.
        let groups = if [2, 5].contains(&abi) {
            &["canaries", "commands", "terminal"][..]
        } else {
            &["canaries"]
        };
        let backend = Arc::new(ProcessSandbox::new().landlock_cap(abi));
        suite = suite.conformance(&format!("weaker::process-abi-{abi}"), backend, groups);
    }
    let process = Arc::new(ProcessSandbox::new().without_cgroups());
    let container = Arc::new(ContainerSandbox::new().without_cgroups().landlock_cap(0));
    let gvisor = Arc::new(GvisorSandbox::new().without_cgroups());
    suite = suite
        .conformance("weaker::gvisor-no-cgroup", gvisor, &["limits", "scratch"])
        .conformance("weaker::process-no-cgroup", process, &["limits", "processes", "sessions"])
        .conformance(
            "weaker::container-bare",
            container,
            &["canaries", "grants", "limits", "scratch", "sessions"],
        )
        .in_templates();
    for backend in Plimsoll::built_in() {
        suite = suite.conformance(
            &format!("template::{}", backend.name()),
            backend,
            &["canaries", "limits"],
        );
    }
    suite.run()
}

/// A backend that stopped declaring a control would switch the checks of that control off.
async fn it_declares_and_shows_exactly_its_controls(subject: Subject) -> Outcome {
    let all = "filesystem network processes syscalls read_only_grants merge_stderr wall_time output \
               cpu_time cpus memory tasks disk terminal daemons file_access scratch_on_disk snapshots forks \
               hidden_paths nested_grants egress ports projects";
    let private = "private_view images";
    let live = "writable_grants live_grants host_python";
    let expected = match subject.backend.name() {
        "process" => format!("{all} {live} shared_locks"),
        "container" => format!("{all} {live} {private} shared_locks"),
        "gvisor" => format!("{all} {live} {private} memory_forks"),
        _ => format!("{all} {private} writable_grants write_back memory_forks"),
    };
    let mut expected: BTreeSet<_> = expected.split(' ').map(str::to_owned).collect();
    if cfg!(target_arch = "x86_64") || expected.contains("memory_forks") {
        expected.insert("templates".into());
    }
    let present = |controls: &Controls| -> BTreeSet<_> {
        let applied = controls.iter().filter(|(_, how)| *how != Enforcement::Absent);
        applied.map(|(control, _)| control.to_string()).collect()
    };
    // A sandbox shows these only if it has asked for them.
    let on_request = match subject.backend.name() {
        "process" => &["explain"][..],
        "container" => &["explain", "users", "writable_root"],
        _ => &["explain", "users", "writable_root", "separate_users"],
    };
    let declared = expected.iter().cloned().chain(on_request.iter().map(ToString::to_string));
    assert_eq!(present(subject.declared.controls()), declared.collect());
    let limited = Request::new("true").cpus(1.0).cpu_time(std::time::Duration::from_secs(600));
    assert_eq!(present(subject.run(limited).await.controls()), expected);
    Ok(())
}
