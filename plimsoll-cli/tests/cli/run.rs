//! `run` and `doctor`.

use std::fs;
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;

use plimsoll::{Plimsoll, ProcessSandbox, Sandbox, Tier};
use plimsoll_conformance::{Footprint, Outcome, Subject, Suite, checks, eventually};
use serde_json::{Value, json};

use crate::shell::{Shell, finish};

pub(crate) fn add(suite: Suite) -> Suite {
    let add = |suite: Suite, backend: Arc<dyn Sandbox>| {
        checks!(suite, backend.name(), backend;
            streams_and_the_exit_status_pass_through,
            json_is_one_object_with_the_tier,
            the_shells_variables_stay_outside,
            relative_paths_are_the_callers,
            each_limit_names_its_flag,
            a_missing_program_names_its_grant,
            ctrl_c_cancels_and_leaves_nothing,
            a_killed_host_leaves_no_process_and_the_next_start_clears_the_rest,
            doctor_shows_the_evidence,
        )
    };
    let suite = Plimsoll::built_in().into_iter().fold(suite, add);
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    checks!(suite, "process", process;
        a_floor_above_the_backend_is_refused,
        bad_input_is_named_and_nothing_runs,
        capped_output_keeps_its_head_and_tail,
        a_closed_pipe_ends_the_run,
        a_terminal_gets_control_sequences_as_text,
    )
}

async fn streams_and_the_exit_status_pass_through(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let mut command =
        shell.command("", "read word; echo $word $word; read word; printf '\\377' >&2; exit 7");
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut host, mut answer) = (piped.spawn().unwrap(), [0; 6]);
    host.stdin.as_ref().unwrap().write_all(b"hi\n").unwrap();
    host.stdout.as_mut().unwrap().read_exact(&mut answer).unwrap();
    let rest = host.wait_with_output().unwrap();
    assert_eq!((&answer, rest.status.code(), rest.stderr), (b"hi hi\n", Some(7), vec![0xff]));
    assert_eq!(shell.run("", "kill -TERM $$").status, 143);
    Ok(())
}

async fn json_is_one_object_with_the_tier(subject: Subject) -> Outcome {
    let ran = Shell::new(&subject).run("--json", "echo 42; exit 3");
    let result: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!((ran.status, &result["version"], &result["stdout"]), (3, &json!(1), &json!("42\n")));
    assert_eq!(result["termination"], json!({"kind": "exited", "code": 3}));
    assert_eq!(
        (&result["tier"], &result["floor"]),
        (&json!(subject.tier()), &json!(subject.tier()))
    );
    assert!(result["usage"]["wall_ms"].is_f64() && result["usage"]["peak_memory_bytes"].is_u64());
    Ok(())
}

async fn the_shells_variables_stay_outside(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let look = "env; cat /proc/[0-9]*/environ; true";
    assert!(!finish(shell.command("", look).env("CANARY", "sesame")).stdout.contains("sesame"));
    assert!(shell.run("--env CANARY=sesame", look).stdout.contains("sesame"));
    Ok(())
}

async fn relative_paths_are_the_callers(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let path = |name| shell.here.path().join(name);
    fs::create_dir(path("data")).unwrap();
    ["data/a", "data/b.log"].map(path).iter().for_each(|file| fs::write(file, "1\n").unwrap());
    assert_eq!(shell.run("--ro data --cwd data", "cat a").stdout, "1\n");
    let flags = "--copy data --copy in/c=data/a --exclude *.log --collect *.txt --into out";
    assert_eq!(shell.run(flags, "cat a in/c > both.txt; ls").stdout, "a\nboth.txt\nin\n");
    assert_eq!(fs::read(path("out/both.txt")).unwrap(), b"1\n1\n");
    Ok(())
}

async fn each_limit_names_its_flag(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    for (flag, value, script, status) in [
        ("--timeout", "300ms", "sleep 60", Some(124)),
        ("--cpu-time", "300ms", "while :; do :; done", Some(124)),
        ("--memory", "64MiB", "(head -c 200M /dev/zero; sleep 20) | tail", Some(137)),
        ("--output-ceiling", "1MiB", "yes", Some(137)),
        ("--disk", "1MiB", "head -c 2M /dev/zero > f", None),
    ] {
        let ran = shell.run(&format!("{flag} {value}"), script);
        assert!(ran.stderr.contains(&format!("raise it with {flag}")), "{flag}: {}", ran.stderr);
        assert!(ran.status != 0 && status.is_none_or(|status| status == ran.status), "{flag}");
    }
    Ok(())
}

async fn a_missing_program_names_its_grant(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let (tools, run) = (shell.here.path().join("tools"), format!("run {}", shell.wall.join(" ")));
    let install = "mkdir tools; printf '#!/bin/sh\necho works' > tools/tool; \
                   printf '#!/bin/sh\r\n' > tools/crlf; chmod +x tools/*";
    finish(Command::new("sh").args(["-c", install]).current_dir(shell.here.path()));

    let path = format!("{}:{}", tools.display(), std::env::var("PATH").unwrap());
    let missing = finish(shell.bare(&format!("{run} tool")).env("PATH", path));
    assert_eq!(missing.status, 127);
    assert!(missing.stderr.contains(&format!("--ro {tools:?}")), "{}", missing.stderr);
    assert!(finish(&mut shell.bare(&format!("{run} tools/tool"))).stderr.contains("--copy"));
    let granted = finish(shell.bare(&format!("{run} --ro tools")).arg(tools.join("tool")));
    assert_eq!(granted.stdout, "works\n");
    let crlf = finish(&mut shell.bare(&format!("{run} --copy tools ./crlf")));
    assert!(crlf.status == 126 && crlf.stderr.contains("CRLF"), "{}", crlf.stderr);
    Ok(())
}

async fn ctrl_c_cancels_and_leaves_nothing(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let before = Footprint::take(shell.state.path());
    let (mut host, processes) = shell.start_tree();
    // A terminal signals the whole foreground group.
    finish(Command::new("bash").args(["-c", &format!("kill -INT -- -{}", host.id())]));
    assert_eq!(host.wait().unwrap().code(), Some(130));
    assert!(!processes.into_iter().any(Footprint::is_alive));
    assert!(Footprint::take(shell.state.path()).is_within(&before));
    Ok(())
}

async fn a_killed_host_leaves_no_process_and_the_next_start_clears_the_rest(
    subject: Subject,
) -> Outcome {
    let shell = Shell::new(&subject);
    let (mut neighbour, kept) = shell.start_tree();
    let before = Footprint::take(shell.state.path());
    let (mut host, processes) = shell.start_tree();
    host.kill().and_then(|()| host.wait()).unwrap();
    eventually("its processes ended", || !processes.iter().any(|pid| Footprint::is_alive(*pid)))
        .await;

    assert_eq!(shell.run("", "true").status, 0);
    assert_eq!(Footprint::take(shell.state.path()), before);
    assert!(kept.iter().filter(|pid| Footprint::is_alive(**pid)).count() > 1);
    finish(Command::new("sh").args(["-c", &format!("kill {}", neighbour.id())]));
    assert_eq!(neighbour.wait().unwrap().code(), Some(143));
    Ok(())
}

async fn doctor_shows_the_evidence(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    assert!(
        finish(&mut shell.bare("doctor"))
            .stdout
            .contains(&format!("{}: available", subject.tier()))
    );
    let ran = finish(shell.bare("doctor --json").env("PLIMSOLL_CGROUP", "off"));
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    for finding in report["tiers"].as_array().unwrap() {
        assert_ne!(finding["available"], finding["reason"].is_string());
    }
    let own = &report["tiers"][subject.tier() as usize];
    assert!(own["evidence"]["seccomp"].is_string());
    // A guest's memory is bounded without any cgroup.
    if subject.tier() < Tier::Vm {
        assert_eq!(own["controls"]["memory"], "monitored");
        assert!(own["advice"][0].as_str().unwrap().contains("Delegate=yes"));
    }
    Ok(())
}

async fn a_floor_above_the_backend_is_refused(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let touch = |floor| format!("run --json --backend process {floor} --rw . --cwd . touch ran");
    // The default floor is container.
    for floor in ["--floor container", ""] {
        let ran = finish(&mut shell.bare(&touch(floor)));
        let error = &serde_json::from_str::<Value>(&ran.stdout).unwrap()["error"];
        assert_eq!((ran.status, &error["kind"]), (125, &json!("floor_not_met")));
        assert!(error["may_have_run"] == false && !shell.here.path().join("ran").exists());
    }
    assert_eq!(finish(&mut shell.bare(&touch("--floor Process"))).status, 0);
    assert!(shell.here.path().join("ran").exists());
    Ok(())
}

async fn bad_input_is_named_and_nothing_runs(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    fs::write(shell.here.path().join("f"), "").unwrap();
    for (flags, named) in [
        ("--floor docker", "use process, container, kernel or vm"),
        ("--backend docker", "unknown backend"),
        ("--kube-image debian", "never tried unasked"),
        ("--backend kubernetes --image debian", "--kube-image"),
        ("--danger everything", "host-tmp"),
        ("--memory lots", "such as 512MiB"),
        ("--memory 512", "out of range"),
        ("--timeout soon", "such as 500ms"),
        ("--timeout 0", "out of range"),
        ("--cpus nan", "out of range"),
        ("--tasks 0", "out of range"),
        ("--ro absent", "looked in the current folder"),
        ("--copy absent", "no such file"),
        ("--copy ../up=f", "without .."),
        ("--collect ../* --into out", "without .."),
        ("--collect *", "--into"),
        ("--env NAME", "KEY=VALUE"),
        ("--python f", "no Python install"),
        ("--ro .", "two different rules"),
        ("--unknown", "unexpected argument"),
    ] {
        let floor = if flags.starts_with("--floor") { "" } else { "--floor process" };
        let arguments = format!("{floor} --rw . --cwd . {flags} -- touch ran");
        let text = finish(&mut shell.bare(&format!("run {arguments}")));
        assert!(text.status == 125 && text.stderr.contains(named), "{flags}: {}", text.stderr);
        let json = finish(&mut shell.bare(&format!("run --json {arguments}")));
        let error = &serde_json::from_str::<Value>(&json.stdout).unwrap()["error"];
        assert!(error["kind"] == "invalid_request" && error["may_have_run"] == false, "{flags}");
        assert!(!shell.here.path().join("ran").exists());
    }
    let flags = "--backend Kubernetes --kube-image debian --kubeconfig /no/such/file";
    let text = finish(&mut shell.bare(&format!("run {flags} -- true")));
    assert!(text.status == 125 && text.stderr.contains("found no cluster"), "{}", text.stderr);
    let nul = subject.refusal(plimsoll::Request::new("echo").arg("a\0b")).await;
    assert!(nul.to_string().contains("argument 1 has a NUL byte"), "{nul}");
    Ok(())
}

async fn capped_output_keeps_its_head_and_tail(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let ran = shell.run("--max-output 8", "seq 999");
    assert!(ran.stdout == "1\n2\n999\n" && ran.stderr.contains("--max-output"), "{}", ran.stdout);
    let fits = shell.run("--max-output 8", "seq 3");
    assert_eq!((&*fits.stdout, &*fits.stderr), ("1\n2\n3\n", ""));
    Ok(())
}

async fn a_closed_pipe_ends_the_run(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let mut host = shell.command("", "yes").stdout(Stdio::piped()).spawn().unwrap();
    host.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
    assert_eq!(host.wait().unwrap().code(), Some(141));
    Ok(())
}

async fn a_terminal_gets_control_sequences_as_text(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let command = shell.command("", "printf '\\033[2Jhi\\n'");
    let mut in_terminal = Command::new("python3");
    in_terminal.args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"]).stdin(Stdio::null());
    let shown = finish(in_terminal.arg(command.get_program()).args(command.get_args())).stdout;
    assert!(shown.starts_with("\\x1b[2Jhi\r\nplimsoll: ran behind the process wall"), "{shown:?}");
    assert_eq!(shell.run("", "printf '\\033[2J'").stdout, "\x1b[2J");
    Ok(())
}
