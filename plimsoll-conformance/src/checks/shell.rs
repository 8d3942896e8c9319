//! A session's lasting shell.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::{
    ErrorKind, ExecutionResult, Language, Sandbox, Script, Session, Spec, Termination,
};

use super::{WAIT, line, note_kinds};
use crate::{Outcome, Subject, Suite, checks};

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        each_call_has_its_own_status_streams_and_result,
        its_state_survives_what_would_end_a_script,
        a_timeout_ends_the_call_and_spares_the_shell_and_its_servers,
        thousands_of_variables_outlast_a_timeout_in_a_function,
        a_background_process_runs_on_and_never_blocks_on_its_output,
        an_activated_venv_lasts,
        a_lost_shell_is_reported_and_replaced,
        without_bash_it_is_sh,
    )
}

const SET_UP: &str = "mkdir -p sub; cd sub; export SHARED=1; own='a  b'; greet() { echo hi $1; }";
const LOOK: &str = r#"greet "${PWD##*/}"; sh -c 'echo $SHARED$own'; echo "$own""#;
const SEEN: &str = "hi sub\n1\na  b\n";

async fn call(session: &Session, code: &str) -> ExecutionResult {
    session.shell(Script::new(code).timeout(WAIT)).await.unwrap()
}

async fn output(session: &Session, code: &str) -> String {
    let result = call(session, code).await;
    assert!(result.success() && result.stderr().is_empty(), "{code}: {result:?}");
    result.stdout_text().into_owned()
}

async fn set_up(subject: &Subject) -> Result<Session, crate::Skip> {
    subject.needs_programs(&["bash"]).await?;
    let session = subject.session(Spec::new()).await;
    assert_eq!(output(&session, SET_UP).await, "");
    Ok(session)
}

async fn each_call_has_its_own_status_streams_and_result(subject: Subject) -> Outcome {
    let session = set_up(&subject).await?;
    let first = call(&session, "printf out; printf 'e\\0rr' >&2; (exit 7)").await;
    assert_eq!((first.stdout(), first.stderr()), (&b"out"[..], &b"e\0rr"[..]));
    assert_eq!(
        (first.termination(), first.tier()),
        (Termination::Exited { code: 7 }, subject.tier())
    );
    let second = call(&session, "echo $?").await;
    assert_eq!((second.stdout(), second.stderr()), (&b"7\n"[..], &b""[..]));
    assert_ne!(first.id(), second.id());
    assert_eq!(output(&session, LOOK).await, SEEN);
    assert_eq!(output(&session, "\u{feff}cat << END\r\né\r\nEND\r\n").await, "é\n");
    assert_eq!(output(&session, "env | grep -c plimsoll_ || true").await, "0\n");
    assert_eq!(session.shell("echo \0").await.unwrap_err().kind(), ErrorKind::InvalidRequest);
    session.close().await.unwrap();
    Ok(())
}

async fn its_state_survives_what_would_end_a_script(subject: Subject) -> Outcome {
    let session = set_up(&subject).await?;
    let cases = [
        ("if then fi", 2, ""),
        ("echo 'unclosed", 2, ""),
        ("echo $(", 2, ""),
        ("set -e; echo before; false; echo after", 1, "before\n"),
        ("set -euo pipefail", 0, ""),
        ("false; echo $unset_name goes on", 0, "goes on\n"),
        ("exit 3", 3, ""),
        ("leave() { exit 4; }; leave; echo after", 4, ""),
        ("trap 'echo bye' EXIT; exit 5", 5, "bye\n"),
        ("trap 'echo no' EXIT; trap - EXIT; exit", 0, ""),
        ("trap 'echo at the end $?' EXIT; false", 1, "at the end 1\n"),
        ("trap 'exit 6' EXIT; exit 5", 6, ""),
        ("trap 'exit 6' EXIT", 6, ""),
        ("trap 'kill $(jobs -p); wait; echo tidy' EXIT; sleep 600 & exit 0", 0, "tidy\n"),
        ("set -Eeuo pipefail; trap 'echo failed; exit 1' ERR; false", 1, "failed\n"),
        ("set -Eo pipefail; trap 'exit 9' ERR", 0, ""),
        ("false; false | true", 0, ""),
        (
            "deep() { local own=2 PATH=/none; exit 7; }; top() { local -x SHARED=3 own=1 new=1; deep; }; top",
            7,
            "",
        ),
        ("printf %s \"${new-}\"; pushd / > /dev/null; IFS=,; export TMOUT=1; exit", 0, ""),
        ("printf %s \"$IFS\"; popd > /dev/null; unset IFS TMOUT", 0, ","),
        ("cat; read line; echo $?", 0, "1\n"),
        ("exec > /dev/null 2>&1 < /dev/zero", 0, ""),
        ("set -x", 0, ""),
        ("break", 0, ""),
        (
            "tidy() { trap 'echo tidied' RETURN; echo body; }; tidy; trap - RETURN",
            0,
            "body\ntidied\n",
        ),
        ("read() { :; }; printf() { :; }", 0, ""),
    ];
    for (code, status, stdout) in cases {
        let result = call(&session, code).await;
        let found = (result.termination(), &*result.stdout_text());
        assert_eq!(found, (Termination::Exited { code: status }, stdout), "{code}: {result:?}");
        assert!(result.notes().is_empty(), "{code}: {result:?}");
        if !code.contains("pushd") {
            assert_eq!(output(&session, LOOK).await, SEEN, "after {code}");
        }
    }
    session.close().await.unwrap();
    Ok(())
}

async fn a_timeout_ends_the_call_and_spares_the_shell_and_its_servers(subject: Subject) -> Outcome {
    subject.needs_supervisor()?;
    let session = set_up(&subject).await?;
    output(&session, "sleep 600 & server=$!").await;
    let stuck = [
        "sleep 600",
        "while :; do :; done",
        "spin() { while :; do sleep 600; done; }; spin",
        "sh -c 'trap \"\" INT; sleep 600'",
        "sleep 600 | cat",
        "(cd / && sleep 600)",
        "trap 'echo trapped' INT; echo \"ran with [$(sleep 600)]\"",
        "echo \"ran with [$(trap '' INT; sleep 600)]\"",
        "mkfifo fifo; echo > fifo",
        "inner() { local own=other; sleep 600; }; inner",
        "sleep 600 & echo $! > started; wait",
    ];
    for code in stuck {
        let script = Script::new(format!("echo began; {code}; echo after"));
        let result = session.shell(script.timeout(Duration::from_secs(1))).await.unwrap();
        assert_eq!(
            (result.termination(), &*result.stdout_text()),
            (Termination::TimedOut, "began\n"),
            "{code}"
        );
        assert_eq!(note_kinds(&result), ["limit_reached"], "{code}");
        assert_eq!(
            output(&session, &format!("kill -0 $server && {{ {LOOK}; }}")).await,
            SEEN,
            "after {code}"
        );
    }
    assert!(!call(&session, "kill -0 $(cat started)").await.success());
    session.close().await.unwrap();
    Ok(())
}

async fn thousands_of_variables_outlast_a_timeout_in_a_function(subject: Subject) -> Outcome {
    subject.needs_supervisor()?;
    let session = set_up(&subject).await?;
    output(&session, "for n in {1..3000}; do declare many_$n=$n; done").await;
    let script = Script::new("inner() { local many_7=other; sleep 600; }; inner");
    let result = session.shell(script.timeout(Duration::from_secs(1))).await.unwrap();
    assert_eq!(note_kinds(&result), ["limit_reached"]);
    assert_eq!(output(&session, "echo $many_7 $many_3000").await, "7 3000\n");
    session.close().await.unwrap();
    Ok(())
}

async fn a_background_process_runs_on_and_never_blocks_on_its_output(subject: Subject) -> Outcome {
    let session = set_up(&subject).await?;
    output(&session, "mkfifo go done; (read _ < go; seq 500000; echo > done) &").await;
    let between = session.run(line("cd sub; echo > go; cat done").timeout(WAIT)).await.unwrap();
    assert!(between.success(), "{between:?}");
    let later = output(&session, "wait; echo own").await;
    assert!(later.starts_with("1\n2\n") && later.ends_with("\n500000\nown\n"));
    session.close().await.unwrap();
    Ok(())
}

async fn an_activated_venv_lasts(subject: Subject) -> Outcome {
    let session = set_up(&subject).await?;
    output(&session, "python3 -m venv --without-pip env && . env/bin/activate").await;
    call(&session, "exit 1").await;
    let is_venv = "python3 -c 'import sys; print(sys.prefix != sys.base_prefix)'";
    assert_eq!(
        output(&session, &format!("{is_venv}; deactivate; {is_venv}")).await,
        "True\nFalse\n"
    );
    session.close().await.unwrap();
    Ok(())
}

async fn a_lost_shell_is_reported_and_replaced(subject: Subject) -> Outcome {
    let session = set_up(&subject).await?;
    let result = call(&session, "exec sh -c 'echo last; exit 9'").await;
    assert_eq!(
        (result.termination(), result.stdout()),
        (Termination::Exited { code: 9 }, &b"last\n"[..])
    );
    assert_eq!(note_kinds(&result), ["state_lost"]);
    assert_eq!(output(&session, "echo \"[$own]\"; own=again").await, "[]\n");
    session.reset(Language::Shell).await;
    assert_eq!(output(&session, "echo \"[$own]\"").await, "[]\n");
    session.close().await.unwrap();
    Ok(())
}

async fn without_bash_it_is_sh(subject: Subject) -> Outcome {
    let session = subject.session(Spec::new().env("PATH", "only")).await;
    let link = "PATH=/usr/bin:/bin; mkdir only; ln -s $(command -v sh) $(command -v sleep) only";
    assert!(session.run(line(link).env("PATH", "/usr/bin:/bin")).await.unwrap().success());
    assert_eq!(output(&session, "own='a  b'\nPATH=$PWD/only; cd only").await, "");
    for (code, status) in [("echo 'unclosed", 2), ("exit 3", 3), ("set -e; false; echo after", 1)] {
        assert_eq!(
            call(&session, code).await.termination(),
            Termination::Exited { code: status },
            "{code}"
        );
    }
    assert_eq!(output(&session, r#"echo "$0 ${PWD##*/} $own""#).await, "sh only a  b\n");
    let stuck = Script::new("echo \"ran with [$(sleep 600)]\"").timeout(Duration::from_secs(1));
    let result = session.shell(stuck).await.unwrap();
    assert_eq!((result.termination(), result.stdout()), (Termination::TimedOut, &b""[..]));
    assert_eq!(note_kinds(&result), ["state_lost", "limit_reached"]);
    session.close().await.unwrap();
    Ok(())
}
