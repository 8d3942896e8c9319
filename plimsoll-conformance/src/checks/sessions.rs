//! Several commands in one sandbox.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::{Command, Sandbox, Spec, Termination};

use super::{line, sh};
use crate::{Outcome, Subject, Suite, checks};

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        commands_share_files_and_other_sandboxes_do_not,
        commands_run_side_by_side_with_their_own_streams,
        a_session_outlives_a_timeout_and_a_failed_start,
        a_commands_whole_tree_is_gone_when_it_ends,
        closing_cancels_what_still_runs,
    )
}

async fn commands_share_files_and_other_sandboxes_do_not(subject: Subject) -> Outcome {
    let session = subject.session(Spec::new()).await;
    let places = r#"for place in "$PWD" "$HOME" "$TMPDIR"; do echo kept > $place/note; echo $place/note; done"#;
    let notes = session.run(line(places)).await.unwrap().stdout_text().into_owned();
    let read = "cat \"$@\" 2> /dev/null; true";
    let again = session.run(line(read).args(notes.lines())).await.unwrap();
    assert_eq!(again.stdout_text(), "kept\n".repeat(3));
    assert_eq!(subject.output(sh(read).args(notes.lines())).await, "");
    session.close().await.unwrap();
    Ok(())
}

async fn commands_run_side_by_side_with_their_own_streams(subject: Subject) -> Outcome {
    let session = subject.session(Spec::new()).await;
    assert!(session.run(line("mkfifo pipe")).await.unwrap().success());
    // Nobody reads this one, which must hold up no other.
    let _stalled = session.spawn(Command::new("yes")).await.unwrap();
    let reader = session.spawn(line("cat pipe")).await.unwrap();
    let writer = session.run(line("echo across > pipe; echo own")).await.unwrap();
    assert_eq!((reader.wait().await.stdout(), writer.stdout()), (&b"across\n"[..], &b"own\n"[..]));
    session.close().await.unwrap();
    Ok(())
}

async fn a_session_outlives_a_timeout_and_a_failed_start(subject: Subject) -> Outcome {
    let session = subject.session(Spec::new()).await;
    assert!(session.run(line("printf 'still here' > state")).await.unwrap().success());
    let slow = session.run(line("sleep 60").timeout(Duration::from_millis(200))).await.unwrap();
    assert_eq!(slow.termination(), Termination::TimedOut);
    assert!(!session.run(Command::new("no-such-program")).await.unwrap_err().may_have_run());
    assert_eq!(session.run(line("cat state")).await.unwrap().stdout(), b"still here");
    session.close().await.unwrap();
    Ok(())
}

async fn a_commands_whole_tree_is_gone_when_it_ends(subject: Subject) -> Outcome {
    // Each process inherits the lock. One leaves the session, and one keeps changing its id.
    let scatter = r#"
import fcntl, os, sys, time
fcntl.flock(os.open("lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
for hops in (0, 2000):
    if os.fork() == 0:
        for _ in range(hops):
            os.setsid()
            if os.fork():
                os._exit(0)
            time.sleep(0.002)
        os.setsid()
        time.sleep(60)
        os._exit(0)
print("scattered")
sys.stdin.read()
"#;
    let session = subject.session(Spec::new()).await;
    let is_held = async || !session.run(line("flock -n lock true")).await.unwrap().success();
    for killed in [false, true] {
        let mut child = session.spawn(Command::new("python3").args(["-c", scatter])).await.unwrap();
        let stdin = child.stdin();
        child.read().await.unwrap();
        assert!(is_held().await);
        if killed {
            child.kill()
        } else {
            drop(stdin)
        }
        child.wait().await;
        assert!(!is_held().await, "a process outlived its command");
    }
    session.close().await.unwrap();
    Ok(())
}

async fn closing_cancels_what_still_runs(subject: Subject) -> Outcome {
    let session = subject.session(Spec::new()).await;
    let mut child = session.spawn(line("echo up; sleep 60")).await.unwrap();
    child.read().await.unwrap();
    session.close().await.unwrap();
    let result = child.wait().await;
    assert_eq!((result.termination(), result.stdout()), (Termination::Cancelled, &b"up\n"[..]));
    Ok(())
}
