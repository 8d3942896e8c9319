//! Limits and verdicts while the caller is stopped, as by Ctrl-Z.

use std::fs;
use std::process::{Child, Stdio};
use std::time::Duration;

use plimsoll::{Plimsoll, Tier};
use plimsoll_conformance::{Footprint, Outcome, Subject, Suite, checks, eventually};
use serde_json::Value;

use crate::shell::{Shell, signal};

pub(crate) fn add(mut suite: Suite) -> Suite {
    for backend in Plimsoll::built_in().into_iter().filter(|backend| backend.tier() < Tier::Vm) {
        suite = checks!(suite, backend.name(), backend;
            polled_limits_hold_while_the_caller_is_stopped,
            the_time_that_a_caller_was_stopped_is_not_the_programs,
        );
    }
    suite
}

/// Runs `script` only once the caller is stopped.
async fn start_and_stop(shell: &Shell, flags: &str, script: &str) -> Child {
    let path = |name| shell.here.path().join(name);
    let _ = fs::remove_file(path("go"));
    let script = format!("touch up; until [ -e go ]; do sleep 0.02; done; {script}");
    let mut command = shell.command(&format!("--json --rw . --cwd . {flags}"), &script);
    let host = command.env("PLIMSOLL_CGROUP", "off").stdout(Stdio::piped()).spawn().unwrap();
    eventually("the program started", || fs::remove_file(path("up")).is_ok()).await;
    signal("STOP", &host);
    fs::write(path("go"), "").unwrap();
    host
}

fn resume(host: Child) -> Value {
    signal("CONT", &host);
    serde_json::from_slice(&host.wait_with_output().unwrap().stdout).unwrap()
}

async fn polled_limits_hold_while_the_caller_is_stopped(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let mut cases = vec![
        ("--memory 64M", "(head -c 300M /dev/zero; sleep 600) | tail", "memory_limit"),
        ("--cpu-time 1s", "while :; do :; done", "cpu_limit"),
    ];
    if subject.tier() == Tier::Process {
        cases.push(("--disk 1M", "head -c 2M /dev/zero > $HOME/f; sleep 600", "disk_limit"));
        cases.push(("--tasks 8", "for _ in $(seq 20); do sleep 600 & done; wait", "task_limit"));
    }
    for (flags, script, verdict) in cases {
        let host = start_and_stop(&shell, &format!("--timeout 10m {flags}"), script).await;
        // The monitor and the supervisor may stay.
        let is_alive = |pid: &u32| Footprint::is_alive(*pid);
        eventually("the program was killed", || {
            Footprint::descendants(host.id()).into_iter().filter(is_alive).count() <= 2
        })
        .await;
        assert_eq!(resume(host)["termination"]["kind"], verdict);
    }
    Ok(())
}

async fn the_time_that_a_caller_was_stopped_is_not_the_programs(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let other = Shell::new(&subject);
    let quick = start_and_stop(&shell, "--timeout 2s", "exit 3").await;
    let slow = start_and_stop(&other, "--timeout 2s", "sleep 2; exit 3").await;
    // It is the passing of time that is being tested.
    tokio::time::sleep(Duration::from_millis(2500)).await;
    let (quick, slow) = (resume(quick), resume(slow));
    assert_eq!(quick["termination"]["code"], 3, "{quick}");
    assert!(quick["usage"]["wall_ms"].as_f64().unwrap() < 2000.0);
    assert_eq!(slow["termination"]["kind"], "timed_out");
    Ok(())
}
