//! In front of a program in a script or a pipeline, `run` changes nothing but the wall.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use plimsoll::{Control, Plimsoll, ProcessSandbox, Sandbox, Tier};
use plimsoll_conformance::{Footprint, Outcome, Subject, Suite, checks, eventually};
use serde_json::Value;

use crate::shell::{Shell, finish, signal};

pub(crate) fn add(mut suite: Suite) -> Suite {
    for backend in Plimsoll::built_in().into_iter().filter(|backend| backend.tier() < Tier::Vm) {
        suite = checks!(suite, backend.name(), backend;
            a_signal_is_passed_on_and_the_program_has_the_last_word,
            streams_that_share_a_pipe_keep_their_order,
            a_file_gets_back_the_input_that_was_not_read,
            many_files_can_be_read_with_few_descriptors,
            the_manuals_cargo_recipe_shows_no_credentials,
        );
    }
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    checks!(suite, "process", process;
        a_program_that_ignores_the_signal_is_killed,
        streams_that_do_not_block_lose_nothing,
        a_read_error_is_not_the_end_of_input,
        a_failed_write_is_a_failure,
        term_is_heard_while_json_waits_for_its_reader,
        term_is_heard_during_a_collection,
        notes_are_printed_and_are_in_the_json,
    )
}

/// Returns once the program has printed its first line.
fn start(command: &mut Command) -> Child {
    let mut host = command.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::with_capacity(1, host.stdout.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    host
}

async fn a_signal_is_passed_on_and_the_program_has_the_last_word(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    for name in ["INT", "TERM", "USR1"] {
        let script = format!(
            "trap 'sleep 0.3; echo cleaned up; exit 7' {name}; echo up; while :; do sleep 0.1; done"
        );
        let host = start(shell.command("", &script).stderr(Stdio::null()));
        // A parent such as `timeout` repeats the signal that the whole group got.
        (0..if name == "INT" { 2 } else { 1 }).for_each(|_| signal(name, &host));
        let output = host.wait_with_output().unwrap();
        assert_eq!(
            (output.status.code(), &output.stdout[..]),
            (Some(7), &b"cleaned up\n"[..]),
            "{name}"
        );
    }
    Ok(())
}

async fn a_program_that_ignores_the_signal_is_killed(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    for (signals, status) in [(&["TERM"][..], 143), (&["INT", "TERM"], 130)] {
        let mut host =
            start(&mut shell.command("--timeout 1h", "trap '' INT TERM; echo up; sleep 3600"));
        signals.iter().for_each(|name| signal(name, &host));
        assert_eq!(host.wait().unwrap().code(), Some(status));
    }
    Ok(())
}

async fn streams_that_share_a_pipe_keep_their_order(subject: Subject) -> Outcome {
    let (shell, (mut reader, writer)) = (Shell::new(&subject), std::io::pipe().unwrap());
    let mut command = shell.command("", "for n in $(seq 50); do echo $n; echo -$n >&2; done");
    assert!(command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().success());
    drop(command);
    let mut lines = String::new();
    reader.read_to_string(&mut lines).unwrap();
    assert_eq!(lines, String::from_iter((1..=50).map(|n| format!("{n}\n-{n}\n"))));
    Ok(())
}

async fn a_file_gets_back_the_input_that_was_not_read(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let path = shell.here.path().join("input");
    fs::write(&path, "one\ntwo\nthree\n").unwrap();
    let mut input = File::open(path).unwrap();
    let read = "read word; echo $word";
    for (script, printed, position) in
        [("true", "", 0), (read, "one\n", 4), (read, "two\n", 8), ("cat", "three\n", 14)]
    {
        let ran = finish(shell.command("", script).stdin(input.try_clone().unwrap()));
        assert_eq!((&*ran.stdout, input.stream_position().unwrap()), (printed, position));
    }
    Ok(())
}

async fn many_files_can_be_read_with_few_descriptors(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    (0..1500).for_each(|name| fs::write(shell.here.path().join(name.to_string()), "x").unwrap());
    let run = shell.command("--ro . --cwd .", "cat * | wc -c");
    let mut limited = Command::new("sh");
    limited
        .args(["-c", r#"ulimit -n 1024; exec "$@""#, "sh"])
        .arg(run.get_program())
        .args(run.get_args());
    let ran = finish(limited.current_dir(shell.here.path()).stdin(Stdio::null()));
    assert_eq!((&*ran.stdout, &*ran.stderr), ("1500\n", ""));
    Ok(())
}

async fn the_manuals_cargo_recipe_shows_no_credentials(subject: Subject) -> Outcome {
    subject.needs(Control::WRITABLE_GRANTS)?;
    let manual = include_str!("../../../docs/sandbox.md");
    let recipe = manual.split("```").find(|block| block.contains("cargo build --offline")).unwrap();
    let recipe = recipe
        .replace("sh\nplimsoll run", &format!("$0 run {}", Shell::new(&subject).wall.join(" ")));
    let script = format!(
        "set -e; mkdir -p .cargo/bin .cargo/registry .cargo/git .rustup project
        echo token | tee .cargo/credentials.toml .cargo/credentials > .cargo/config.toml
        echo crate > .cargo/registry/index
        printf '#!/bin/sh\\ncd $CARGO_HOME; cat registry/index credentials* config.toml; true' > .cargo/bin/cargo
        chmod +x .cargo/bin/cargo; cd project; {recipe}"
    );
    let shell = Shell::new(&subject);
    let mut bash = Command::new("bash");
    bash.args(["-c", &script]).arg(Shell::program()).env("HOME", shell.here.path());
    let ran = finish(bash.current_dir(shell.here.path()).stdin(Stdio::null()));
    assert_eq!(ran.stdout, "crate\n", "{}", ran.stderr);
    Ok(())
}

async fn streams_that_do_not_block_lose_nothing(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    for flags in ["", "--json"] {
        let ((mut input, far_input), (mut output, far_output)) =
            (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
        far_input.set_nonblocking(true).and(far_output.set_nonblocking(true)).unwrap();
        let script = "read one; touch got; read two; echo $one $two; seq 300000";
        let mut command = shell.command(&format!("{flags} --rw . --cwd ."), script);
        let mut host = command
            .stdin(OwnedFd::from(far_input))
            .stdout(OwnedFd::from(far_output))
            .spawn()
            .unwrap();
        drop(command);
        input.write_all(b"one\n").unwrap();
        eventually("the first line was read", || {
            fs::remove_file(shell.here.path().join("got")).is_ok()
        })
        .await;
        input.write_all(b"two\n").unwrap();
        // One byte at a time is slow enough to fill the socket.
        let head: Vec<_> =
            BufReader::with_capacity(1, &output).bytes().take(300_000).flatten().collect();
        let mut text = String::from_utf8(head).unwrap();
        output.read_to_string(&mut text).unwrap();
        if flags == "--json" {
            text = serde_json::from_str::<Value>(&text).unwrap()["stdout"].as_str().unwrap().into();
        }
        assert!(host.wait().unwrap().success() && text.starts_with("one two\n"));
        assert_eq!(text.lines().count(), 300_001);
    }
    Ok(())
}

async fn a_read_error_is_not_the_end_of_input(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let ran =
        finish(shell.command("", "cat; echo end").stdin(File::open(shell.here.path()).unwrap()));
    assert!(
        ran.status == 125 && ran.stderr.contains("cannot read standard input"),
        "{}",
        ran.stderr
    );
    assert_eq!(ran.stdout, "");
    // This is what `nohup` leaves.
    let unreadable = File::options().write(true).open("/dev/null").unwrap();
    assert_eq!(finish(shell.command("", "cat; echo end").stdin(unreadable)).stdout, "end\n");
    Ok(())
}

async fn a_failed_write_is_a_failure(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let full = File::options().write(true).open("/dev/full").unwrap();
    let ran = finish(shell.command("", "echo lost").stdout(full));
    assert!(ran.status == 125 && ran.stderr.contains("No space left"), "{}", ran.stderr);

    // The head fits in a file that cannot grow, and the tail does not.
    let run = shell.command("--max-output 2000", "seq 9999");
    let (file, mut python) =
        ("os.memfd_create('out', os.MFD_ALLOW_SEALING)", Command::new("python3"));
    let script = format!(
        "import fcntl, os, sys; f = {file}; os.ftruncate(f, 1000); \
         fcntl.fcntl(f, fcntl.F_ADD_SEALS, fcntl.F_SEAL_GROW); os.dup2(f, 1); os.execv(sys.argv[1], sys.argv[1:])"
    );
    let ran = finish(
        python
            .args(["-c", &script])
            .arg(run.get_program())
            .args(run.get_args())
            .stdin(Stdio::null()),
    );
    assert!(ran.status == 125 && ran.stderr.contains("cannot write"), "{}", ran.stderr);
    Ok(())
}

async fn term_is_heard_while_json_waits_for_its_reader(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let mut host = shell.command("--json", "seq 300000").stdout(Stdio::piped()).spawn().unwrap();
    host.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    signal("TERM", &host);
    eventually("it ended", || host.try_wait().unwrap().is_some()).await;
    assert_eq!(host.wait().unwrap().code(), Some(143));
    Ok(())
}

async fn term_is_heard_during_a_collection(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let (before, out) = (Footprint::take(shell.state.path()), shell.here.path().join("out"));
    let script = "touch f; python3 -c 'import os; [os.link(\"f\", str(n)) for n in range(20000)]'";
    let mut host =
        shell.command("--collect * --into out", script).stderr(Stdio::null()).spawn().unwrap();
    eventually("the collection began", || out.read_dir().is_ok_and(|mut all| all.next().is_some()))
        .await;
    signal("TERM", &host);
    assert_eq!(host.wait().unwrap().code(), Some(143));
    assert!(out.read_dir().unwrap().count() < 20_000);
    assert!(Footprint::take(shell.state.path()).is_within(&before));
    Ok(())
}

async fn notes_are_printed_and_are_in_the_json(subject: Subject) -> Outcome {
    let ran = Shell::new(&subject).run("--json --hide absent", "true");
    let note = &serde_json::from_str::<Value>(&ran.stdout).unwrap()["notes"][0];
    assert_eq!(note["kind"], "nothing_hidden");
    assert_eq!(ran.stderr, format!("plimsoll: {}\n", note["text"].as_str().unwrap()));
    Ok(())
}
