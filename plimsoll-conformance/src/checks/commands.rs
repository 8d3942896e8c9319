//! Starting a program, its streams, and how it ends.

use std::sync::Arc;

use plimsoll_core::{
    Command, Control, ErrorKind, ExecutionResult, Output, Request, Sandbox, Spec, Termination, Tier,
};

use super::{line, python, sh};
use crate::{Outcome, Subject, Suite, checks};

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        a_result_says_which_wall_it_ran_behind,
        exit_codes_and_signals_are_told_apart,
        the_environment_holds_only_the_defaults_and_what_was_set,
        the_code_starts_clean_and_unprivileged,
        the_standard_streams_can_be_reopened,
        input_and_output_stream_while_the_program_runs,
        large_streams_pass_both_ways_unchanged,
        writing_to_a_program_that_has_closed_its_input_fails,
        a_kill_ends_the_command_and_keeps_its_output,
        a_program_that_cannot_start_is_an_error_that_says_why,
        the_code_signals_its_own_processes,
        modes_and_times_can_be_set_but_not_setuid,
        merged_streams_keep_their_order,
        a_signal_reaches_the_whole_group_and_lets_it_clean_up,
        the_input_that_was_read_is_counted,
    )
}

async fn a_result_says_which_wall_it_ran_behind(subject: Subject) -> Outcome {
    let result = subject.run(sh("echo out; echo err >&2").class("reports")).await;
    assert_eq!((result.stdout(), result.stderr()), (&b"out\n"[..], &b"err\n"[..]));
    assert_eq!((result.tier(), result.class()), (subject.tier(), Some("reports")));
    assert_eq!(result.backend(), subject.backend.name());
    assert!(!result.runtime_version().is_empty() && result.dangers().is_empty());

    let stored = serde_json::to_string(&result).unwrap();
    let read_back: ExecutionResult = serde_json::from_str(&stored).unwrap();
    assert_eq!(read_back, result);
    for floor in Tier::ALL {
        assert_eq!(read_back.require(floor).is_ok(), floor <= subject.tier());
    }
    Ok(())
}

async fn exit_codes_and_signals_are_told_apart(subject: Subject) -> Outcome {
    assert_eq!(subject.run(sh("exit 137")).await.termination(), Termination::Exited { code: 137 });
    let killed = subject.run(sh("kill -KILL $$")).await;
    assert_eq!(killed.termination(), Termination::Signaled { signal: 9 });
    Ok(())
}

async fn the_environment_holds_only_the_defaults_and_what_was_set(subject: Subject) -> Outcome {
    let listed = subject.output(Request::new("env").env("SET", "a=b").env("LANG", "C")).await;
    let variables: Vec<_> = listed.lines().map(|line| line.split_once('=').unwrap()).collect();
    assert!(variables.contains(&("SET", "a=b")) && variables.contains(&("LANG", "C")), "{listed}");

    let always = ["PATH", "HOME", "TMPDIR", "USER", "LANG", "PYTHONUNBUFFERED", "SET"];
    let tuning = ["JAVA_TOOL_OPTIONS", "NODE_OPTIONS", "LSAN_OPTIONS", "GIT_CONFIG_NOSYSTEM"];
    let mut names: Vec<_> = variables.iter().map(|(name, _)| *name).collect();
    names.retain(|name| !tuning.contains(name));
    assert!(names.len() == always.len() && always.iter().all(|n| names.contains(n)), "{listed}");
    Ok(())
}

async fn the_code_starts_clean_and_unprivileged(subject: Subject) -> Outcome {
    let script = r#"
import ctypes, os, signal
sets = (ctypes.c_uint32 * 6)()
assert ctypes.CDLL(None).capget((ctypes.c_uint32 * 2)(0x20080522, 0), sets) == 0
print(0 in os.getresuid(), any(sets), signal.pthread_sigmask(signal.SIG_BLOCK, []), os.listdir())
print([fd for fd in range(256) if ctypes.CDLL(None).fcntl(fd, 1) >= 0])
print(all(os.access(os.environ[name], os.W_OK) for name in ("HOME", "TMPDIR")))
"#;
    assert_eq!(subject.output(python(script)).await, "False False set() []\n[0, 1, 2]\nTrue\n");
    // A Rust host ignores SIGPIPE. If the code inherited that, `yes` would complain.
    let piped = subject.run(sh("yes | head -n 1")).await;
    assert_eq!((piped.stdout(), piped.stderr()), (&b"y\n"[..], &b""[..]));
    Ok(())
}

async fn the_standard_streams_can_be_reopened(subject: Subject) -> Outcome {
    let request = sh("echo out > /dev/stdout; echo err > /dev/stderr; echo in | cat /dev/stdin");
    let result = subject.run(request).await;
    assert_eq!((&*result.stdout_text(), &*result.stderr_text()), ("out\nin\n", "err\n"));
    Ok(())
}

async fn input_and_output_stream_while_the_program_runs(subject: Subject) -> Outcome {
    let mut child =
        subject.runner.spawn(sh("while read n; do echo $((n * 2)); done")).await.unwrap();
    let mut stdin = child.stdin().unwrap();
    for (question, answer) in [("2\n", "4\n"), ("21\n", "42\n")] {
        stdin.write(question).await.unwrap();
        assert_eq!(child.read().await, Some(Output::Stdout(answer.into())));
    }
    drop(stdin);
    let result = child.wait().await;
    assert!(result.success());
    assert_eq!(result.stdout(), b"4\n42\n");
    Ok(())
}

async fn large_streams_pass_both_ways_unchanged(subject: Subject) -> Outcome {
    let bytes: Vec<u8> = (0..5_000_003_u32).map(|n| (n % 251) as u8).collect();
    let result = subject.run(Request::new("cat").stdin(bytes.clone())).await;
    assert!(result.success() && result.stdout() == bytes && !result.stdout_truncated());
    Ok(())
}

async fn writing_to_a_program_that_has_closed_its_input_fails(subject: Subject) -> Outcome {
    let mut child = subject.runner.spawn(sh("exec sleep 60 <&-")).await.unwrap();
    let error = child.stdin().unwrap().write(vec![0; 8 << 20]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Closed);
    child.kill();
    assert_eq!(child.wait().await.termination(), Termination::Cancelled);
    Ok(())
}

async fn a_kill_ends_the_command_and_keeps_its_output(subject: Subject) -> Outcome {
    // It never reads, so the input is backed up when the kill comes.
    let request = sh("trap '' TERM; echo up; sleep 60").stdin(vec![0; 8 << 20]);
    let mut child = subject.runner.spawn(request).await.unwrap();
    child.read().await.unwrap();
    child.killer().kill();
    let result = child.wait().await;
    assert_eq!((result.termination(), result.stdout()), (Termination::Cancelled, &b"up\n"[..]));
    Ok(())
}

async fn a_program_that_cannot_start_is_an_error_that_says_why(subject: Subject) -> Outcome {
    let missing = subject.refusal(Request::new("no-such-program")).await;
    assert_eq!(missing.kind(), ErrorKind::ProgramNotFound, "{missing}");
    let nowhere = subject.refusal(Request::new("true").cwd("absent")).await;
    assert_eq!(nowhere.kind(), ErrorKind::InvalidRequest, "{nowhere}");
    let session = subject.session(Spec::new()).await;
    assert!(session.run(line("echo text > data")).await.unwrap().success());
    let data = session.run(Command::new("./data")).await.unwrap_err();
    assert!(data.kind() == ErrorKind::ProgramNotExecutable && !data.may_have_run(), "{data}");
    session.close().await.unwrap();
    Ok(())
}

async fn the_code_signals_its_own_processes(subject: Subject) -> Outcome {
    let script = r#"
import os, signal, subprocess, threading
one = subprocess.Popen(["sleep", "60"])
one.terminate()
group = subprocess.Popen(["sleep", "60"], start_new_session=True)
os.killpg(group.pid, signal.SIGKILL)
signal.signal(signal.SIGUSR1, lambda *_: print("caught"))
os.kill(os.getpid(), signal.SIGUSR1)
signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
print(one.wait(), group.wait())
try:
    os.kill(one.pid, 0)
except ProcessLookupError:
    print("gone")
"#;
    assert_eq!(subject.output(python(script)).await, "caught\ncaught\n-15 -9\ngone\n");
    Ok(())
}

async fn modes_and_times_can_be_set_but_not_setuid(subject: Subject) -> Outcome {
    subject.needs(Control::SYSCALLS)?;
    let script = r#"
import os, sys
with open("f", "w") as f:
    f.write("12345")
os.symlink("f", "link")
os.truncate("link", 2)
os.chmod("link", 0o751)
os.chown("f", os.getuid(), -1)
os.utime("f", ns=(1, 5_000_000_007))
os.utime("link", (3, 4), follow_symlinks=False)
s = os.stat("f")
print(oct(s.st_mode), s.st_size, s.st_mtime_ns, os.lstat("link").st_mtime)
for bit in (0o4000, 0o2000):
    changes = (
        lambda: os.chmod("f", bit | 0o755),
        lambda: os.fchmod(os.open("f", os.O_RDONLY), bit | 0o755),
    )
    for attempt in changes * (bit == 0o4000 or sys.argv[1] != "kernel") + (
        lambda: os.open("new", os.O_CREAT | os.O_WRONLY, bit | 0o755),
        lambda: os.mknod("new", 0o100755 | bit),
    ):
        try:
            attempt()
        except PermissionError:
            continue
        print("made", oct(bit))
"#;
    // gVisor cannot tell a file from a folder here, and its scratch files never reach the host. On every
    // tier, `grants` shows that no file of the host's can be made setgid.
    let request = python(script).arg(subject.tier().to_string());
    assert_eq!(subject.output(request).await, "0o100751 2 5000000007 4.0\n");
    Ok(())
}

async fn merged_streams_keep_their_order(subject: Subject) -> Outcome {
    let request = sh("for n in 1 2 3 4; do echo $n; echo -$n >&2; done").merge_stderr();
    if subject.needs(Control::MERGE_STDERR).is_err() {
        assert_eq!(subject.refusal(request).await.kind(), ErrorKind::Unsupported);
        return Ok(());
    }
    assert_eq!(subject.output(request).await, "1\n-1\n2\n-2\n3\n-3\n4\n-4\n");
    Ok(())
}

async fn a_signal_reaches_the_whole_group_and_lets_it_clean_up(subject: Subject) -> Outcome {
    // The shell dies at once, and its child takes a moment. Python would not run a handler for a signal
    // that came just before a call that blocks.
    let child = "import os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.write(1, b'up\\n')
signal.sigwait([signal.SIGTERM])
time.sleep(0.2)
print('cleaned up')";
    let mut running =
        subject.runner.spawn(sh(r#"python3 -c "$1"; echo after"#).arg(child)).await.unwrap();
    running.read().await.unwrap();
    running.killer().signal(15);
    let result = running.wait().await;
    if result.termination() == Termination::Cancelled && result.stdin_read().is_none() {
        return Err(crate::Skip("the backend sends no signals".into()));
    }
    assert_eq!(result.termination(), Termination::Signaled { signal: 15 });
    assert_eq!(result.stdout_text(), "up\ncleaned up\n");
    Ok(())
}

async fn the_input_that_was_read_is_counted(subject: Subject) -> Outcome {
    // The first fits in the pipe, which is then closed. The second does not.
    for size in [10, 1 << 20] {
        for (script, count) in
            [("true", 0), ("read line", 2), ("read line; exec <&-; sleep 0.1", 2), ("cat", size)]
        {
            let result = subject.run(sh(script).stdin("a\n".repeat(size / 2))).await;
            let read = result.stdin_read().ok_or(crate::Skip("it is not measured here".into()))?;
            assert_eq!(read, count as u64, "{script}");
        }
    }
    Ok(())
}
