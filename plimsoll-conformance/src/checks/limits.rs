//! Each limit stops or denies a modest overrun, and lets the same program through when it fits.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::{
    Cell, Command, Control, Enforcement, ErrorKind, ExecutionResult, Request, Sandbox, Spec,
    Termination, Tier,
};

use super::{MIB, line, note_kinds, python, sh};
use crate::{Outcome, Skip, Subject, Suite, checks};

/// A kernel evicts and rereads a program's pages many times before it kills, which is slow to emulate.
const PATIENCE: Duration = Duration::from_secs(300);

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        the_timeout_holds_while_nobody_reads,
        cpu_time_counts_every_process,
        cpus_bounds_how_fast_time_is_used,
        memory_counts_every_process_and_spares_a_neighbour,
        memory_counts_what_no_process_maps,
        memory_counts_an_address_space_once,
        tasks_count_threads_and_processes,
        scratch_space_is_bounded_and_can_be_freed,
        scratch_space_counts_files_without_a_name,
        output_keeps_its_head_and_tail,
        a_flood_of_output_ends_the_run,
        a_session_goes_on_or_says_what_it_lost_when_files_fill_its_memory,
        the_command_after_an_overrun_gets_its_own_verdict,
        a_cell_gets_the_verdicts_that_a_command_would,
    )
}

/// Enforced limits deny the call, and monitored ones end the run.
fn assert_met(result: &ExecutionResult, control: Control, stopped: Termination) {
    match result.controls().get(&control) {
        Enforcement::Enforced => assert_eq!(result.stdout_text(), "denied\n", "{result:?}"),
        _ => assert_eq!(result.termination(), stopped, "{result:?}"),
    }
}

async fn the_timeout_holds_while_nobody_reads(subject: Subject) -> Outcome {
    let session = subject.session(Spec::new()).await;
    let flood = line("exec 9> lock; flock 9; echo up; exec yes").timeout(Duration::from_secs(2));
    let mut child = session.spawn(flood).await.unwrap();
    child.read().await.unwrap();
    // The lock comes free only when the flood has been killed.
    assert!(session.run(line("flock lock true")).await.unwrap().success());
    assert_eq!(child.wait().await.termination(), Termination::TimedOut);
    session.close().await.unwrap();
    Ok(())
}

async fn cpu_time_counts_every_process(subject: Subject) -> Outcome {
    subject.needs(Control::CPU_TIME)?;
    // No process of these uses much by itself.
    let busy = "while :; do sh -c 'n=0; while [ $n -lt 5000 ]; do n=$((n + 1)); done'; done";
    // Under emulation, merely starting a program can take most of a second.
    // A template starts Python and imports what it needs itself, under the same limit.
    let python = "python3 -I -c 'import ast, signal, socket, traceback'";
    let first = if subject.is_in_templates().await { python } else { "sleep 0" };
    let start = subject.run(sh(first)).await.usage().cpu().unwrap_or_default();
    let limit = Duration::from_secs(1).max(start * 4);
    let result = subject.run(sh(busy).cpu_time(limit)).await;
    assert_eq!(result.termination(), Termination::CpuLimit);
    assert!(result.usage().cpu().is_none_or(|used| used > limit / 2), "{:?}", result.usage());
    subject.output(sh("sleep $1").arg((limit.as_secs() + 1).to_string()).cpu_time(limit)).await;
    Ok(())
}

async fn cpus_bounds_how_fast_time_is_used(subject: Subject) -> Outcome {
    subject.needs(Control::CPUS)?;
    let busy =
        "taskset -p ffff $$; for _ in 1 2 3; do timeout 1 sh -c 'while :; do :; done' & done; wait";
    let result = subject.run(sh(busy).cpus(1.0)).await;
    assert_eq!(result.controls().get(&Control::CPUS), Enforcement::Enforced);
    let cpu = result.usage().cpu().ok_or(Skip("CPU time is not measured here".into()))?;
    let wall = result.usage().wall();
    assert!(cpu < wall.mul_f64(1.1) + Duration::from_millis(200), "{cpu:?} in {wall:?}");
    Ok(())
}

async fn memory_counts_every_process_and_spares_a_neighbour(subject: Subject) -> Outcome {
    subject.needs(Control::MEMORY)?;
    let script = r#"
import os, sys, time
ready, tell = os.pipe()
for _ in range(4):
    if os.fork() == 0:
        block = b"m" * (48 << 20)
        os.write(tell, b".")
        time.sleep(600)
for _ in range(4):
    os.read(ready, 1)
print("held")
sys.stdin.read()
"#;
    let mut neighbour =
        subject.runner.spawn(python(script).memory(400 * MIB).timeout(PATIENCE)).await.unwrap();
    let stdin = neighbour.stdin();
    neighbour.read().await.unwrap();

    let mut over =
        subject.runner.spawn(python(script).memory(128 * MIB).timeout(PATIENCE)).await.unwrap();
    let _waiting = over.stdin();
    assert_eq!(over.wait().await.termination(), Termination::MemoryLimit);

    drop(stdin);
    let fitted = neighbour.wait().await;
    assert!(fitted.success(), "{fitted:?}");
    let peak = fitted.usage().peak_memory();
    assert!(peak.is_none_or(|peak| (190 * MIB..500 * MIB).contains(&peak)), "{peak:?}");
    Ok(())
}

async fn memory_counts_what_no_process_maps(subject: Subject) -> Outcome {
    subject.needs(Control::MEMORY)?;
    let script = r#"
import os, sys, time
held = os.memfd_create("held")
for _ in range(160):
    os.write(held, bytes([1]) * (1 << 20))
time.sleep(float(sys.argv[1]))
"#;
    let over = subject.run(python(script).arg("20").memory(64 * MIB).timeout(PATIENCE)).await;
    assert_eq!(over.termination(), Termination::MemoryLimit, "{over:?}");
    subject.output(python(script).arg("0.2").memory(400 * MIB).timeout(PATIENCE)).await;
    Ok(())
}

async fn memory_counts_an_address_space_once(subject: Subject) -> Outcome {
    subject.needs(Control::MEMORY)?;
    let script = r#"
import hashlib, subprocess, threading
block = b"m" * (100 << 20)
for _ in range(2):
    threading.Thread(target=hashlib.md5, args=[block]).start()
for _ in range(10):
    subprocess.run("true")
"#;
    subject.output(python(script).memory(160 * MIB).timeout(PATIENCE)).await;
    Ok(())
}

async fn tasks_count_threads_and_processes(subject: Subject) -> Outcome {
    subject.needs(Control::TASKS)?;
    let script = r#"
import os, sys, threading, time
try:
    for _ in range(8):
        if os.fork() == 0:
            time.sleep(60)
    for _ in range(8):
        threading.Thread(target=time.sleep, args=[60], daemon=True).start()
except (OSError, RuntimeError):
    sys.exit(print("denied"))
time.sleep(float(sys.argv[1]))
"#;
    let over = subject.run(python(script).arg("20").tasks(16)).await;
    assert_met(&over, Control::TASKS, Termination::TaskLimit);
    assert_eq!(subject.output(python(script).arg("0.2").tasks(17)).await, "");
    Ok(())
}

async fn scratch_space_is_bounded_and_can_be_freed(subject: Subject) -> Outcome {
    subject.needs(Control::DISK)?;
    let session = subject.session(Spec::new().disk(8 * MIB)).await;
    let fill = |size| {
        let script = r#"for place in . "$HOME" "$TMPDIR"; do
            mkdir $place/d && head -c $1 /dev/zero > $place/d/f && chmod 0 $place/d || exec echo denied
            done"#;
        line(script).arg(size)
    };
    let over = session.run(fill("3M")).await.unwrap();
    assert_met(&over, Control::DISK, Termination::DiskLimit);
    assert!(over.limits_reached().contains(&Control::DISK));

    let free = r#"for place in . "$HOME" "$TMPDIR"; do chmod 700 $place/d; rm -rf $place/d; done"#;
    assert!(session.run(line(free)).await.unwrap().success());
    let fitted = session.run(fill("2M")).await.unwrap();
    assert!(fitted.success() && fitted.stdout().is_empty() && fitted.limits_reached().is_empty());
    session.close().await.unwrap();
    Ok(())
}

async fn scratch_space_counts_files_without_a_name(subject: Subject) -> Outcome {
    subject.needs(Control::DISK)?;
    let script = "exec 9> f; rm f; head -c 12M /dev/zero >&9 || exec echo denied; sleep $1";
    assert_met(
        &subject.run(sh(script).arg("20").disk(8 * MIB)).await,
        Control::DISK,
        Termination::DiskLimit,
    );
    assert_eq!(subject.output(sh(script).arg("0.2").disk(16 * MIB)).await, "");
    Ok(())
}

async fn output_keeps_its_head_and_tail(subject: Subject) -> Outcome {
    let result = subject.run(sh("seq 100000; echo short >&2").max_output(14)).await;
    assert!(result.success() && result.stdout_truncated() && !result.stderr_truncated());
    assert_eq!((&*result.stdout_text(), result.stderr()), ("1\n2\n3\n4100000\n", &b"short\n"[..]));
    Ok(())
}

async fn a_flood_of_output_ends_the_run(subject: Subject) -> Outcome {
    let flood = Command::new("yes").max_output(1000).output_ceiling(4 * MIB);
    let result = subject.run(Request::from_parts(Spec::new(), flood)).await;
    assert_eq!((result.termination(), result.stdout().len()), (Termination::OutputLimit, 1000));
    Ok(())
}

async fn a_session_goes_on_or_says_what_it_lost_when_files_fill_its_memory(
    subject: Subject,
) -> Outcome {
    subject.needs(Control::MEMORY)?;
    subject.needs(Control::PRIVATE_VIEW)?;
    let session = subject.session(Spec::new().memory(64 * MIB)).await;
    assert!(session.run(line("head -c 2M /dev/zero > kept")).await.unwrap().success());
    let fill = line("exec 9> /tmp/f; chmod 600 kept; head -c 200M /dev/zero >&9; sleep 1")
        .timeout(PATIENCE);
    let filled = session.run(fill).await.unwrap();
    // Without a cgroup, files may count against the scratch space alone.
    if filled.termination() == Termination::MemoryLimit {
        assert_eq!(note_kinds(&filled), ["files_in_memory", "state_lost", "limit_reached"]);
    }
    match session.run(line("rm /tmp/f && wc -c < kept")).await {
        Ok(next) => assert_eq!(next.stdout_text(), "2097152\n", "{next:?}"),
        Err(error) => {
            assert!(error.kind() == ErrorKind::Closed && !error.may_have_run(), "{error}");
            // In a pod, as behind gVisor, the limit holds the supervisor too.
            let may_be_lost = subject.tier() == Tier::Kernel || subject.declared.is_in_cluster();
            assert!(filled.notes()[1].text.contains("gone") && may_be_lost);
        }
    }
    session.close().await.unwrap();
    Ok(())
}

async fn the_command_after_an_overrun_gets_its_own_verdict(subject: Subject) -> Outcome {
    subject.needs(Control::MEMORY)?;
    let session = subject.session(Spec::new().memory(64 * MIB)).await;
    let hog =
        Command::new("python3").args(["-c", "import time; b = b'm' * (300 << 20); time.sleep(20)"]);
    let over = session.run(hog.timeout(PATIENCE)).await.unwrap();
    assert_eq!(over.termination(), Termination::MemoryLimit);
    match session.run(line("sleep 0.1")).await {
        Ok(next) => assert!(next.success() && note_kinds(&over) == ["limit_reached"], "{next:?}"),
        Err(error) => assert!(!error.may_have_run() && note_kinds(&over).contains(&"state_lost")),
    }
    session.close().await.unwrap();
    Ok(())
}

async fn a_cell_gets_the_verdicts_that_a_command_would(subject: Subject) -> Outcome {
    subject.needs(Control::DISK)?;
    let session = subject.session(Spec::new().disk(MIB)).await;
    let eval =
        async |code| session.eval(Cell::python(code).timeout(PATIENCE)).await.unwrap().result;
    assert!(eval("import os").await.limits_reached().is_empty());
    // It is over before any poll.
    let over = eval("open('f', 'wb').write(bytes(1 << 21))").await;
    assert!(!over.success() && over.limits_reached().contains(&Control::DISK), "{over:?}");
    let freed = eval("import os; os.truncate('f', 0)").await;
    assert!(freed.success() && freed.limits_reached().is_empty(), "{freed:?}");
    session.close().await.unwrap();
    Ok(())
}
