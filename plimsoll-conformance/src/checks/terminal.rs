//! A command with a terminal of its own.

use std::sync::Arc;

use plimsoll_core::{Command, Control, ErrorKind, Job, Sandbox, Spec, TerminalSize, Termination};

use super::{WAIT, line, python_command, sh};
use crate::{Outcome, Subject, Suite, checks};

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        all_three_streams_are_a_terminal_of_the_given_size,
        a_command_without_one_cannot_open_that_of_another,
        no_output_is_lost_at_the_end,
        the_end_of_the_input_is_ctrl_d,
        a_resize_reaches_the_foreground,
        ctrl_c_and_signals_reach_the_foreground_and_spare_the_shell,
        lines_can_be_edited_and_a_password_is_not_shown,
        the_screen_is_what_a_person_would_see,
    )
}

async fn sees(job: &Job, pattern: &str) {
    if let Err(error) = job.wait_for_output(pattern, WAIT).await {
        panic!("{error}\n{}", job.screen().await.unwrap());
    }
}

async fn all_three_streams_are_a_terminal_of_the_given_size(subject: Subject) -> Outcome {
    subject.needs(Control::TERMINAL)?;
    let script = "test -t 0 && test -t 1 && test -t 2 && stty size && echo $TERM >&2 && echo own > /dev/tty; exit 3";
    let result = subject.run(sh(script).tty(TerminalSize::new(133, 41))).await;
    assert_eq!(result.stdout_text(), "41 133\r\nxterm-256color\r\nown\r\n");
    assert_eq!(
        (result.stderr(), result.termination()),
        (&b""[..], Termination::Exited { code: 3 })
    );
    for size in [TerminalSize::new(0, 24), TerminalSize::new(80, 1001)] {
        assert_eq!(subject.refusal(sh("true").tty(size)).await.kind(), ErrorKind::InvalidRequest);
    }
    Ok(())
}

async fn a_command_without_one_cannot_open_that_of_another(subject: Subject) -> Outcome {
    subject.needs(Control::TERMINAL)?;
    let session = subject.session(Spec::new()).await;
    let job = session
        .background(line("echo ready > /dev/tty; cat").tty(TerminalSize::default()))
        .await
        .unwrap();
    sees(&job, "ready").await;
    assert!(!session.run(line("echo stray > /dev/tty")).await.unwrap().success());
    session.close().await.unwrap();
    Ok(())
}

async fn no_output_is_lost_at_the_end(subject: Subject) -> Outcome {
    subject.needs(Control::TERMINAL)?;
    let expected: String = (1..=30_000).map(|number| format!("{number}\r\n")).collect();
    let output = subject.output(sh("seq 30000").tty(TerminalSize::default()).timeout(WAIT)).await;
    assert!(output == expected, "{} of {} bytes", output.len(), expected.len());
    Ok(())
}

async fn the_end_of_the_input_is_ctrl_d(subject: Subject) -> Outcome {
    subject.needs(Control::TERMINAL)?;
    let request = sh("wc -c").tty(TerminalSize::default()).stdin("one\ntwo").timeout(WAIT);
    assert!(subject.output(request).await.ends_with("7\r\n"));
    Ok(())
}

async fn a_resize_reaches_the_foreground(subject: Subject) -> Outcome {
    subject.needs(Control::TERMINAL)?;
    let session = subject.session(Spec::new()).await;
    let script = "import os, signal
signal.signal(signal.SIGWINCH, print)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
os.write(1, b'ready\\n')
while signal.sigwait([signal.SIGWINCH]):
    os.write(1, b'%d by %d\\n' % tuple(os.get_terminal_size()))";
    let job =
        session.background(python_command(script).tty(TerminalSize::default())).await.unwrap();
    sees(&job, "^ready$").await;
    job.resize(TerminalSize::new(100, 30)).await.unwrap();
    sees(&job, "^100 by 30$").await;

    let plain = session.background(line("sleep 600")).await.unwrap();
    assert_eq!(plain.screen().await, None);
    assert_eq!(
        plain.resize(TerminalSize::default()).await.unwrap_err().kind(),
        ErrorKind::InvalidRequest
    );
    session.close().await.unwrap();
    Ok(())
}

async fn ctrl_c_and_signals_reach_the_foreground_and_spare_the_shell(subject: Subject) -> Outcome {
    subject.needs(Control::TERMINAL)?;
    subject.needs_programs(&["bash"]).await?;
    let session = subject.session(Spec::new()).await;
    let bash = Command::new("bash").arg("--norc").env("PS1", "prompt> ");
    let job = session.background(bash.tty(TerminalSize::default())).await.unwrap();
    sees(&job, "prompt> ").await;
    for (key, status) in [(Some("\x03"), 130), (None, 143), (Some("\x1a"), 148)] {
        job.write("python3 -c 'import signal, time; signal.signal(2, signal.SIG_DFL); print(6 * 7); time.sleep(600)'\n").await.unwrap();
        sees(&job, "42$").await;
        match key {
            Some(key) => job.write(key).await.unwrap(),
            None => job.signal(15),
        }
        sees(&job, "prompt> ").await;
        job.write("echo status $?\n").await.unwrap();
        sees(&job, &format!("status {status}$")).await;
        sees(&job, "prompt> ").await;
    }
    assert!(!job.screen().await.unwrap().contains("job control"));
    session.close().await.unwrap();
    Ok(())
}

async fn lines_can_be_edited_and_a_password_is_not_shown(subject: Subject) -> Outcome {
    subject.needs(Control::TERMINAL)?;
    let session = subject.session(Spec::new()).await;
    let script =
        "import getpass; name = input('name: '); print(name, getpass.getpass('secret: ')[::-1])";
    let job =
        session.background(python_command(script).tty(TerminalSize::default())).await.unwrap();
    sees(&job, "name: ").await;
    job.write("adx\x7fa\r").await.unwrap();
    sees(&job, "secret: ").await;
    job.write("hunter2\r").await.unwrap();
    sees(&job, "2retnuh").await;
    assert_eq!(job.screen().await.unwrap(), "name: ada\nsecret:\nada 2retnuh");
    assert!(job.wait().await.unwrap().success());
    session.close().await.unwrap();
    Ok(())
}

async fn the_screen_is_what_a_person_would_see(subject: Subject) -> Outcome {
    subject.needs(Control::TERMINAL)?;
    let session = subject.session(Spec::new()).await;
    let script = r"printf 'gone\033[2J\033[3;5H\033[31mred\033[m\033]0;title\007\033[1;1H 10%%\r100%%'; sleep 600";
    let job = session.background(line(script).tty(TerminalSize::new(20, 5))).await.unwrap();
    sees(&job, "100%").await;
    assert_eq!(job.screen().await.unwrap(), "100%\n\n    red");
    session.close().await.unwrap();
    Ok(())
}
