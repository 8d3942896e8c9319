//! Jobs, daemons, and the two halves of a command.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::{Command, Control, ErrorKind, Sandbox, Spec, Termination};

use super::{MIB, WAIT, line, note_kinds, python_command, sh};
use crate::{Outcome, Subject, Suite, checks};

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        a_job_takes_input_and_signals,
        a_wait_sees_through_colours_and_pieces_and_says_why_it_failed,
        the_halves_of_a_child_work_in_separate_tasks,
        a_stopped_process_gets_no_hangup_when_another_ends,
        leftovers_are_killed_with_a_note,
        a_daemon_outlives_its_command_if_that_opts_in,
        a_daemon_counts_against_the_limits,
        a_daemon_ends_with_its_session,
    )
}

async fn a_job_takes_input_and_signals(subject: Subject) -> Outcome {
    let session = subject.session(Spec::new()).await;
    let script = "import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
for _ in range(2): print('got', int(input()) * 2)
signal.sigwait([signal.SIGUSR1])
os.write(2, b'signalled\\n')
print(sys.stdin.read() or 'end')";
    let job = session.background(python_command(script).keep_stdin_open()).await.unwrap();
    for number in [21, 4] {
        job.write(format!("{number}\n")).await.unwrap();
        assert_eq!(
            job.wait_for_output(r"got \d+\n", WAIT).await.unwrap(),
            format!("got {}\n", number * 2)
        );
    }
    job.signal(10);
    job.wait_for_output("^signalled$", WAIT).await.unwrap();
    job.close_stdin().await;
    assert_eq!(job.write("1\n").await.unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(job.wait().await.unwrap().stdout_text(), "got 42\ngot 8\nend\n");

    let unasked = session.background(Command::new("cat")).await.unwrap();
    assert_eq!(unasked.wait_for_output("never", WAIT).await.unwrap_err().kind(), ErrorKind::Closed);
    session.close().await.unwrap();
    Ok(())
}

async fn a_wait_sees_through_colours_and_pieces_and_says_why_it_failed(
    subject: Subject,
) -> Outcome {
    let session = subject.session(Spec::new()).await;
    let script = r"seq 300000; printf '\377\033[32mLocal:\033[0m http://local'; read _; printf 'host:\033[1m5173\033[m/\r\n'; read _";
    let job = session.background(line(script).keep_stdin_open()).await.unwrap();
    let pattern = r"Local: http://localhost:\d+/$";
    let early = job.wait_for_output(pattern, Duration::from_millis(200)).await.unwrap_err();
    assert!(early.kind() == ErrorKind::TimedOut && job.is_running(), "{early}");
    let (found, written) = tokio::join!(job.wait_for_output(pattern, WAIT), job.write("\n"));
    written.unwrap();
    assert_eq!(found.unwrap(), "Local: http://localhost:5173/");
    assert_eq!(job.wait_for_output("(", WAIT).await.unwrap_err().kind(), ErrorKind::InvalidRequest);
    job.close_stdin().await;
    assert_eq!(job.wait_for_output("5173", WAIT).await.unwrap_err().kind(), ErrorKind::Closed);
    session.close().await.unwrap();
    Ok(())
}

async fn the_halves_of_a_child_work_in_separate_tasks(subject: Subject) -> Outcome {
    let child = subject.runner.spawn(sh("exec cat").timeout(WAIT)).await.unwrap();
    let (controller, child) = child.split();
    let reader = tokio::spawn(child.wait());
    // It is more than any buffer, so the writer gets on only while the other task reads.
    let writer = tokio::spawn(async move {
        controller.write(vec![b'x'; 4 * MIB as usize]).await.unwrap();
        controller.close_stdin().await;
    });
    writer.await.unwrap();
    assert_eq!(reader.await.unwrap().stdout().len() as u64, 4 * MIB);

    let (controller, child) = subject.runner.spawn(sh("sleep 600")).await.unwrap().split();
    let waiter = tokio::spawn(child.wait());
    controller.kill();
    assert_eq!(waiter.await.unwrap().termination(), Termination::Cancelled);
    Ok(())
}

async fn a_stopped_process_gets_no_hangup_when_another_ends(subject: Subject) -> Outcome {
    let script = "import os, signal, subprocess
stopped = subprocess.Popen(['sleep', '600'])
stopped.send_signal(signal.SIGSTOP)
os.waitpid(stopped.pid, os.WUNTRACED)
subprocess.run('true')
stopped.kill()
print(stopped.wait())";
    let session = subject.session(Spec::new()).await;
    let result = session.run(python_command(script).timeout(WAIT)).await.unwrap();
    assert_eq!(result.stdout_text(), "-9\n", "{result:?}");
    session.close().await.unwrap();
    Ok(())
}

async fn leftovers_are_killed_with_a_note(subject: Subject) -> Outcome {
    subject.needs(Control::DAEMONS)?;
    let result = subject.run(sh("nohup sleep 600 > /dev/null 2>&1 &")).await;
    assert!(result.success() && note_kinds(&result) == ["leftovers_killed"], "{result:?}");
    assert!(subject.run(sh("sleep 0 & wait")).await.notes().is_empty());
    Ok(())
}

async fn a_daemon_outlives_its_command_if_that_opts_in(subject: Subject) -> Outcome {
    subject.needs(Control::DAEMONS)?;
    let session = subject.session(Spec::new()).await;
    // It prints more than any buffer holds, after its command has ended.
    let daemon =
        "mkfifo ask answer; (read word < ask; seq 300000; echo $word back > answer) & echo started";
    let started = session.run(line(daemon).keep_daemons()).await.unwrap();
    assert!(started.stdout() == b"started\n" && started.notes().is_empty(), "{started:?}");
    let asked = session.run(line("echo hello > ask; cat answer").timeout(WAIT)).await.unwrap();
    assert_eq!(asked.stdout_text(), "hello back\n");
    session.close().await.unwrap();
    Ok(())
}

async fn a_daemon_counts_against_the_limits(subject: Subject) -> Outcome {
    subject.needs(Control::DAEMONS)?;
    subject.needs(Control::CPU_TIME)?;
    let session = subject.session(Spec::new().cpu_time(Duration::from_secs(2))).await;
    assert!(session.run(line("while :; do :; done &").keep_daemons()).await.unwrap().success());
    let idle = session.run(line("sleep 600").timeout(WAIT)).await.unwrap();
    assert_eq!(idle.termination(), Termination::CpuLimit);
    assert_eq!(note_kinds(&idle), ["daemons_killed", "limit_reached"]);
    session.close().await.unwrap();
    Ok(())
}

async fn a_daemon_ends_with_its_session(subject: Subject) -> Outcome {
    subject.needs(Control::DAEMONS)?;
    let session = subject.session(Spec::new()).await;
    let name = format!(
        "600.{}",
        plimsoll_core::internal::random_id().unwrap().replace(char::is_alphabetic, "")
    );
    let daemon = line("setsid sleep $1 > /dev/null 2>&1 &").arg(&name).keep_daemons();
    assert!(session.run(daemon).await.unwrap().success());
    let is_on_host = || {
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        let mut lines =
            processes.filter_map(|process| std::fs::read(process.path().join("cmdline")).ok());
        lines.any(|words| String::from_utf8_lossy(&words).contains(&name))
    };
    // Behind a kernel of its own, the host never sees it.
    crate::eventually("it was seen", || {
        is_on_host() || subject.tier() > plimsoll_core::Tier::Container
    })
    .await;
    session.close().await.unwrap();
    assert!(!is_on_host());
    Ok(())
}
