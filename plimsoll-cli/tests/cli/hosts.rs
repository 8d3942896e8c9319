//! Hosts that are laid out or restricted otherwise than this one. Each is made around the command alone.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use plimsoll::{ContainerSandbox, GvisorSandbox, ProcessSandbox, Sandbox};
use plimsoll_conformance::{Outcome, Skip, Subject, Suite, checks, is_root, open_folder};

use crate::shell::{Ran, Shell, finish};

const CERTIFICATE: &str = "trusted\n";
const KEY: &str = "-----BEGIN PRIVATE KEY-----\n";

/// Each entry is a link with its target, or a file with its content, or else only a path to read.
#[rustfmt::skip]
const LAYOUTS: [(&str, &[(&str, &str)]); 5] = [
    ("Fedora", &[
        ("etc/ssl/certs/ca-bundle.crt", ""), ("etc/ssl/certs", "../pki/tls/certs"),
        ("etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"),
        ("etc/pki/tls/cert.pem", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"),
        ("etc/pki/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts"),
        ("etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", CERTIFICATE),
        ("etc/pki/ca-trust/extracted/java/cacerts", CERTIFICATE), ("etc/java/jdk/conf/java.security", CERTIFICATE),
        ("etc/pki/tls/certs/localhost.pem", KEY), ("etc/pki/tls/private/localhost.key", KEY),
    ]),
    ("Arch", &[
        ("etc/ssl/certs/ca-certificates.crt", "../../ca-certificates/extracted/tls-ca-bundle.pem"),
        ("etc/ssl/cert.pem", "../ca-certificates/extracted/tls-ca-bundle.pem"),
        ("etc/ca-certificates/extracted/tls-ca-bundle.pem", CERTIFICATE),
        ("etc/ssl/certs/server.pem", "../private/server.pem"), ("etc/ssl/private/server.pem", KEY),
    ]),
    ("openSUSE", &[
        ("etc/ssl/ca-bundle.pem", "/var/lib/ca-certificates/ca-bundle.pem"), ("etc/ssl/certs/one.pem", ""),
        ("etc/ssl/certs", "/var/lib/ca-certificates/pem"), ("var/lib/ca-certificates/ca-bundle.pem", CERTIFICATE),
        ("var/lib/ca-certificates/pem/one.pem", CERTIFICATE), ("etc/ssl/private/server.key", KEY),
    ]),
    ("Alpine", &[
        ("etc/ssl/cert.pem", "certs/ca-certificates.crt"), ("etc/ssl/certs/ca-certificates.crt", CERTIFICATE),
        ("etc/ld-musl-x86_64.path", CERTIFICATE), ("etc/ssl/certs/private/server.pem", KEY),
    ]),
    ("NixOS", &[
        ("etc/ssl/certs/ca-certificates.crt", "/etc/static/ssl/certs/ca-certificates.crt"),
        ("etc/static", "/var/store/etc"), ("var/store/etc/ssl/certs/ca-certificates.crt", "/var/store/ca-bundle.crt"),
        ("var/store/ca-bundle.crt", CERTIFICATE), ("var/store/server.pem", KEY),
    ]),
];

pub(crate) fn add(mut suite: Suite) -> Suite {
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    let others: [Arc<dyn Sandbox>; 2] =
        [Arc::new(ContainerSandbox::new()), Arc::new(GvisorSandbox::new())];
    for backend in others.into_iter().chain([process.clone()]) {
        suite = checks!(suite, backend.name(), backend;
            each_distributions_certificates_are_shown_and_never_a_key,
            root_with_dockers_capabilities_runs_and_is_told_how_to_write,
        );
    }
    checks!(suite, "process", process;
        without_kcmp_a_vfork_counts_once_and_a_fork_counts_too,
        without_ptrace_it_claims_less_and_stays_closed,
    )
}

/// Runs `inner` with `outer`'s program and arguments in front of it.
fn within(mut outer: Command, inner: &Command) -> Ran {
    outer
        .arg(inner.get_program())
        .args(inner.get_args())
        .current_dir(inner.get_current_dir().unwrap());
    finish(outer.envs(inner.get_envs().map(|(name, value)| (name, value.unwrap()))))
}

fn lay_out(root: &Path, entries: &[(&str, &str)]) {
    fs::create_dir(root.join("var")).unwrap();
    for (name, content) in entries.iter().filter(|(_, content)| !content.is_empty()) {
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if content.ends_with('\n') {
            fs::write(&path, content)
                .and(fs::set_permissions(&path, Permissions::from_mode(0o644)))
                .unwrap();
        } else {
            symlink(content, path).unwrap();
        }
    }
}

async fn each_distributions_certificates_are_shown_and_never_a_key(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    for (distribution, entries) in LAYOUTS {
        let root = open_folder();
        lay_out(root.path(), entries);
        let bwrap = || {
            let mut bwrap = Command::new("bwrap");
            bwrap
                .args(["--dev-bind", "/", "/"])
                .args(is_root().then_some(["--cap-add", "ALL"]).into_iter().flatten());
            for top in ["/etc", "/var"] {
                bwrap.arg("--bind").arg(root.path().join(&top[1..])).arg(top);
            }
            bwrap
        };
        if !bwrap().arg("true").status().is_ok_and(|status| status.success()) {
            return Err(Skip("bubblewrap cannot run here".into()));
        }
        let script =
            String::from_iter(entries.iter().map(|(name, _)| format!("echo \"$(cat /{name})\"; ")));
        let mut plain = Command::new("sh");
        let on_host = within(bwrap(), plain.args(["-c", &script]).current_dir("/")).stdout;
        assert!(
            on_host.starts_with(CERTIFICATE) && on_host.contains(KEY),
            "{distribution}: {on_host}"
        );
        let ran = within(bwrap(), &shell.command("", &script));
        assert_eq!(ran.stdout, on_host.replace(KEY, "\n"), "{distribution}: {}", ran.stderr);
    }
    Ok(())
}

async fn root_with_dockers_capabilities_runs_and_is_told_how_to_write(subject: Subject) -> Outcome {
    if !is_root() {
        return Err(Skip("the caller is not root".into()));
    }
    let shell = Shell::new(&subject);
    let run = |flags: &str, script: &str| {
        let mut setpriv = Command::new("setpriv");
        setpriv.arg(
            "--bounding-set=-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap,+net_bind_service,\
             +net_raw,+sys_chroot,+mknod,+audit_write,+setfcap",
        );
        within(setpriv, &shell.command(flags, script))
    };
    fs::write(shell.here.path().join("open"), "read\n").unwrap();
    let ran = run("--ro . --cwd .", "cat open");
    assert_eq!(ran.stdout, "read\n", "{}", ran.stderr);

    let refused = run("--rw . --cwd .", "touch made");
    let is_helpful = ["not permitted", "an ordinary user", "--danger host-root"]
        .iter()
        .all(|way| refused.stderr.contains(way));
    assert!(refused.status == 125 && is_helpful, "{}", refused.stderr);
    assert!(!shell.here.path().join("made").exists());
    let ran = run("--rw . --cwd . --danger host-root", "touch made");
    assert!(ran.status == 0 && shell.here.path().join("made").exists(), "{}", ran.stderr);
    Ok(())
}

/// Runs `inner` behind a filter of four instructions, which fails one call with `EPERM`.
fn forbidding([on_x86, on_arm]: [u32; 2], inner: &Command) -> Ran {
    let forbid = format!(
        "import ctypes, os, struct, sys
steps = ctypes.create_string_buffer(struct.pack('HBBI' * 4, 32, 0, 0, 0, 21, 0, 1, {}, 6, 0, 0, 0x50001, 6, 0, 0, 0x7FFF0000))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0 and prctl(22, 2, struct.pack('HP', 4, ctypes.addressof(steps))) == 0
os.execv(sys.argv[1], sys.argv[1:])",
        if cfg!(target_arch = "x86_64") { on_x86 } else { on_arm }
    );
    let mut python = Command::new("python3");
    python.args(["-c", &forbid]);
    within(python, inner)
}

async fn without_kcmp_a_vfork_counts_once_and_a_fork_counts_too(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let run = |then: &str| {
        let script = format!("python3 -c 'import os, time; block = b\"m\" * (100 << 20); {then}'");
        forbidding(
            [312, 272],
            shell.command("--memory 160MiB", &script).env("PLIMSOLL_CGROUP", "off"),
        )
    };
    // The child waits at a FIFO before it executes anything.
    let waiting = "os.mkfifo(\"f\"); os.system(\"(sleep 0.5; : > f) &\"); \
                   os.posix_spawn(\"/bin/true\", [\"true\"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, \"f\", 0, 0)])";
    let ran = run(waiting);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    let ran = run("os.fork(); del block; block = b\"n\" * (100 << 20); time.sleep(20)");
    assert!(ran.stderr.contains("memory limit"), "{}", ran.stderr);
    Ok(())
}

async fn without_ptrace_it_claims_less_and_stays_closed(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let run = |inner: Command| forbidding([101, 117], &inner);
    let ran = run(shell.command(
        "",
        "touch $TMPDIR/own && chmod 700 $TMPDIR/own && echo works; ls /tmp || echo closed",
    ));
    assert_eq!(ran.stdout, "works\nclosed\n", "{}", ran.stderr);
    fs::write(shell.here.path().join(".env"), "secret").unwrap();
    for flags in ["--ro . --hide .env", "--allow-host canary.test"] {
        let refused = run(shell.command(flags, "echo ran"));
        assert!(refused.status == 125 && refused.stderr.contains("ptrace"), "{}", refused.stderr);
    }
    assert!(run(shell.bare("doctor")).stdout.contains("forbids ptrace"));
    Ok(())
}
