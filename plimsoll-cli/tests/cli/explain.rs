//! `--explain`: each ordinary failure gets a note that mends it, and a program's own failure gets none.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use plimsoll::{Plimsoll, Tier};
use plimsoll_conformance::{Outcome, Skip, Subject, Suite, checks};
use serde_json::Value;

use crate::shell::{Shell, finish};

const PATH: &str = "not_granted";
const NETWORK: &str = "no_network";
const LIMIT: &str = "limit_reached";

/// The flags, the script, and the kind of its note. `$D` is a folder of the host, and `$PORT` a port on its loopback.
#[rustfmt::skip]
const DENIED: [(&str, &str, &str); 25] = [
    ("", "cat $D/data/a.txt", PATH),
    ("", "ls $D/data", PATH),
    ("", "echo x > $D/out/sh", PATH),
    ("--ro $D/out", "echo x > $D/out/sh", PATH),
    ("", "$D/bin/tool", PATH),
    ("--ro $D/links", "cat $D/links/a.txt", PATH),
    ("--timeout 50ms", "sleep 0.3", LIMIT),
    ("", "python3 -c \"open('$D/data/a.txt')\"", PATH),
    ("", "PYTHONPATH=$D/lib python3 -c 'import own'", PATH),
    ("--ro $D/out", "python3 -c \"import tempfile; tempfile.mkdtemp(dir='$D/out')\"", PATH),
    ("--ro $D/data --cwd $D/data", "python3 -c \"open('../lib/own.py')\"", PATH),
    ("", "python3 -c \"import urllib.request as u; u.urlopen('http://canary.test/')\"", NETWORK),
    ("", "python3 -c \"import urllib.request as u; u.urlopen('http://127.0.0.1:$PORT/')\"", NETWORK),
    ("", "node -e \"fs.readFileSync('$D/data/a.txt')\"", PATH),
    ("", "node -e \"require('$D/lib/own.js')\"", PATH),
    ("--ro $D/out", "node -e \"fs.promises.writeFile('$D/out/node', '')\"", PATH),
    ("", "python3 -m pip download -q --no-index -r $D/data/requirements.txt", PATH),
    ("", "python3 -m pip download -q --retries 0 --no-deps http://canary.test/own-1-py3-none-any.whl", NETWORK),
    ("", "git -C $D/repo log", PATH),
    ("--ro $D/repo --cwd $D/repo", "git tag -f new", PATH),
    ("", "git ls-remote http://canary.test/repo", NETWORK),
    ("--ro $D/bin", "$D/bin/static r $D/data/a.txt", PATH),
    ("--ro $D/bin --ro $D/out", "$D/bin/static w $D/out/static", PATH),
    ("", "curl -sf http://192.0.2.1:8000/", NETWORK),
    ("--allow-host other.test", "curl -sf http://canary.test/", NETWORK),
];

#[rustfmt::skip]
const OWN: [(&str, &str); 12] = [
    ("", "exit 3"),
    ("", "cat $D/absent"),
    ("", "nosuchprogram"),
    ("", "touch f && chmod 0 f && cat f"),
    ("", "echo \"cat: $D/data/a.txt: Permission denied\" >&2; exit 1"),
    ("--rw $D/out", "cat $D/out/absent"),
    ("", "PATH=$D/bin:$PATH; false; env false"),
    ("", "python3 -c 'import ssl, json, getpass; getpass.getuser(); import absent'"),
    ("", "node -e \"require('absent')\""),
    ("", "python3 -m pip download -q --no-index absent"),
    ("--ro $D/repo/sub --cwd $D/repo/sub", "git show absent"),
    ("--ro $D/bin", "$D/bin/static r absent"),
];

const SETUP: &str = r#"
mkdir data out bin lib links repo repo/sub own-1.dist-info
echo a > data/a.txt; touch data/requirements.txt lib/own.py lib/own.js
ln -s ../data/a.txt links
printf '#!/bin/sh\n' > bin/tool; chmod +x bin/tool; cp bin/tool bin/false
echo '#include <stdio.h>
int main(int n, char **w) { return !fopen(w[2], w[1]); }' | gcc -static -x c -o bin/static -
git init -q repo; git -C repo -c user.name=a -c user.email=a@b commit -q --allow-empty -m first
printf 'Metadata-Version: 2.1\nName: own\nVersion: 1\n' > own-1.dist-info/METADATA
echo 'Wheel-Version: 1.0' > own-1.dist-info/WHEEL
python3 -m zipfile -c own.whl own-1.dist-info
"#;

pub(crate) fn add(suite: Suite) -> Suite {
    Plimsoll::built_in().into_iter().fold(suite, |suite, backend| {
        checks!(suite, &format!("{}::explain", backend.name()), backend;
            each_denial_gets_a_note_that_mends_it,
            a_programs_own_failure_gets_no_note,
            a_refused_call_is_named,
            a_note_for_a_model_does_not_tell_what_the_host_has,
            traced_code_still_stops_continues_and_ends,
        )
    })
}

/// Host files, and a server that is also the host's proxy for every name.
struct Host {
    shell: Shell,
    port: u16,
}

impl Host {
    async fn new(subject: &Subject) -> Result<Host, Skip> {
        if subject.tier() == Tier::Vm {
            return Err(Skip("the guest has its own programs".into()));
        }
        subject.needs_programs(&["python3", "pip", "node", "git", "curl", "gcc"]).await?;
        let shell = Shell::new(subject);
        let made = finish(Command::new("sh").args(["-ec", SETUP]).current_dir(shell.here.path()));
        assert_eq!(made.status, 0, "{}", made.stderr);
        let wheel = fs::read(shell.here.path().join("own.whl")).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head = Vec::from_iter(
                    BufReader::new(&stream)
                        .lines()
                        .map_while(Result::ok)
                        .take_while(|line| !line.is_empty()),
                );
                let body = if head.concat().contains(".whl") { &wheel[..] } else { &[] };
                let head = format!(
                    "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
            }
        });
        Ok(Host { shell, port })
    }

    fn fill(&self, text: &str) -> String {
        text.replace("$D", self.shell.here.path().to_str().unwrap())
            .replace("$PORT", &self.port.to_string())
    }

    /// The status and the result.
    fn run(&self, flags: &str, script: &str) -> (i32, Value) {
        let wall =
            if flags.contains("--floor") { String::new() } else { self.shell.wall.join(" ") };
        let timeout = if flags.contains("--timeout") { "" } else { "--timeout 2m" };
        let proxy = if flags.contains("--allow-host") { "--host-proxy" } else { "" };
        let mut command =
            self.shell.bare(&self.fill(&format!("run --json {wall} {timeout} {proxy} {flags}")));
        command.env("http_proxy", self.fill("http://127.0.0.1:$PORT")).env("no_proxy", "127.0.0.1");
        let ran = finish(command.args(["--", "sh", "-c", &self.fill(script)]));
        (ran.status, serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{}", ran.stderr)))
    }

    /// Follows the first note of each run, and returns what went wrong.
    fn mend(&self, (flags, script, kind): (&str, &str, &str)) -> Option<String> {
        let mut flags = self.fill(&format!("--explain {flags}"));
        for round in 0..2 {
            let (status, result) = self.run(&flags, script);
            let notes = result["notes"].as_array().into_iter().flatten();
            let notes = Vec::from_iter(notes.filter(|note| {
                note["kind"] != "leftovers_killed" && note["kind"] != "shared_locks"
            }));
            match (status, &notes[..]) {
                (0, []) if round > 0 => return None,
                (1.., [note]) if note["kind"] == kind && note["fix"].is_object() => {
                    let [setting, value] =
                        ["setting", "value"].map(|key| note["fix"][key].as_str().unwrap());
                    flags = match setting {
                        "timeout" if note["text"].to_string().contains("50ms") => {
                            flags.replace("50ms", "none")
                        }
                        _ => {
                            flags
                                .replace(&format!("--ro {value} "), "")
                                .trim_end_matches(&format!("--ro {value}"))
                                .to_owned()
                                + &format!(" --{} {value}", setting.replace('_', "-"))
                        }
                    };
                }
                _ => {
                    return Some(format!(
                        "{flags} -- {script}: {status} {notes:?} {} {}",
                        result["stderr"], result["error"]
                    ));
                }
            }
        }
        Some(format!("{flags} -- {script}: it still fails"))
    }
}

/// Two at a time, since a tracer and its command take turns on one CPU.
fn failures<T: Sync>(cases: &[T], check: impl Fn(&T) -> Option<String> + Sync) -> String {
    std::thread::scope(|scope| {
        let half =
            |first| cases.iter().skip(first).step_by(2).filter_map(&check).collect::<Vec<_>>();
        let other = scope.spawn(move || half(1));
        [half(0), other.join().unwrap()].concat().join("\n")
    })
}

async fn each_denial_gets_a_note_that_mends_it(subject: Subject) -> Outcome {
    let host = Host::new(&subject).await?;
    let failures = failures(&DENIED, |case| host.mend(*case));
    assert!(failures.is_empty(), "{failures}");
    Ok(())
}

async fn a_programs_own_failure_gets_no_note(subject: Subject) -> Outcome {
    let host = Host::new(&subject).await?;
    let failures = failures(&OWN, |(flags, script)| {
        let (status, result) = host.run(&format!("--explain {flags}"), script);
        (status == 0 || result["notes"] != Value::Array(Vec::new()))
            .then(|| format!("{script}: {status} {}", result["notes"]))
    });
    assert!(failures.is_empty(), "{failures}");
    Ok(())
}

fn notes(subject: &Subject, flags: &str, script: &str) -> Vec<Value> {
    let ran = Shell::new(subject).run(&format!("--json --timeout 2m {flags}"), script);
    assert!(!ran.stderr.contains('\x1b'), "{}", ran.stderr);
    serde_json::from_str::<Value>(&ran.stdout).unwrap()["notes"]
        .as_array()
        .unwrap_or_else(|| panic!("{}", ran.stdout))
        .clone()
}

async fn a_refused_call_is_named(subject: Subject) -> Outcome {
    let script = "python3 -c 'import ctypes, sys; sys.exit(ctypes.CDLL(None).ptrace(0, 0, 0, 0))'";
    let [note] = &notes(&subject, "--explain", script)[..] else { panic!("not one note") };
    assert!(note["kind"] == "denied_call" && note["text"].to_string().contains("ptrace"), "{note}");
    assert!(notes(&subject, "--explain", &format!("{script}; true")).is_empty());
    assert!(notes(&subject, "", script).is_empty());
    Ok(())
}

async fn a_note_for_a_model_does_not_tell_what_the_host_has(subject: Subject) -> Outcome {
    if subject.tier() == Tier::Process {
        return Err(Skip("there the code itself can see what exists".into()));
    }
    let folder = plimsoll_conformance::open_folder();
    fs::create_dir(folder.path().join("hidden")).unwrap();
    let [there, absent] = ["there", "absent"].map(|name| folder.path().join("hidden").join(name));
    fs::write(&there, "").unwrap();
    let grants = format!("--ro {0} --hide {0}/hidden", folder.path().display());
    let told = |reader, path: &std::path::Path| {
        let found = notes(
            &subject,
            &format!("--explain={reader} {grants}"),
            &format!("cat {}", path.display()),
        );
        Value::from(found).to_string().replace(path.to_str().unwrap(), "PATH")
    };
    assert!(
        told("model", &there) == told("model", &absent)
            && told("model", &there).contains("is hidden")
    );
    let refusal = |path: &std::path::Path| {
        let shell = Shell::new(&subject);
        let ran = finish(shell.bare("run --explain=model").args(&shell.wall).arg("--").arg(path));
        assert_eq!(ran.status, 127, "{}", ran.stderr);
        ran.stderr.replace(path.to_str().unwrap(), "PATH")
    };
    assert_eq!(refusal(&there), refusal(&absent));
    assert!(told("caller", &there).contains("reveals_host") && told("caller", &absent) == "[]");
    let [note] = &notes(
        &subject,
        "--explain=model",
        "cat \"/srv/no/$(printf 'a\\033[2J')\" 2> /dev/null",
    )[..] else {
        panic!("not one note")
    };
    assert!(
        note["text"].as_str().unwrap().contains(r#""/srv/no/a\u{1b}[2J" is outside"#),
        "{note}"
    );
    Ok(())
}

async fn traced_code_still_stops_continues_and_ends(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let script = "python3 -c '
import os, signal, sys, threading, time
if not (child := os.fork()):
    os.kill(os.getpid(), signal.SIGSTOP)
    os._exit(7)
assert os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1])
os.kill(child, signal.SIGCONT)
print(os.waitpid(child, 0)[1] >> 8)
for _ in range(4):
    threading.Thread(target=time.sleep, args=[600]).start()
os.fork() and os._exit(0)
time.sleep(600)'";
    let ran = shell.run("--explain --timeout 2m", script);
    assert_eq!((ran.status, &*ran.stdout), (0, "7\n"), "{}", ran.stderr);
    assert!(!ran.stderr.contains("tracer"), "{}", ran.stderr);
    assert_eq!(
        shell
            .run("--explain --timeout 1s", "while :; do cat /srv/absent; done 2> /dev/null")
            .status,
        124
    );
    Ok(())
}
