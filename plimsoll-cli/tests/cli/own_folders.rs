//! No grant opens the state folder or the image store to the code, and a failure to clean up is reported.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};
use std::sync::Arc;

use plimsoll::{ContainerSandbox, GvisorSandbox, ProcessSandbox, Sandbox};
use plimsoll_conformance::{Outcome, Skip, Subject, Suite, checks, eventually, is_root};

use crate::shell::{Ran, Shell, finish};

pub(crate) fn add(mut suite: Suite) -> Suite {
    let private: [Arc<dyn Sandbox>; 2] =
        [Arc::new(ContainerSandbox::new()), Arc::new(GvisorSandbox::new())];
    for backend in private {
        suite = checks!(suite, backend.name(), backend;
            a_grant_around_the_own_folders_hides_them,
            a_grant_that_cannot_be_made_safe_is_refused,
        );
    }
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    checks!(suite, "process", process;
        a_grant_around_the_own_folders_hides_them,
        a_grant_that_cannot_be_made_safe_is_refused,
        a_failed_teardown_is_reported,
    )
}

fn run_with_store(shell: &Shell, store: &str, flags: &str, script: &str) -> Ran {
    finish(shell.command(flags, script).env("PLIMSOLL_STORE", shell.here.path().join(store)))
}

async fn a_grant_around_the_own_folders_hides_them(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    // The store does not exist yet, so the code could make it first.
    let script =
        "mkdir -p data/store/images || echo closed; mv data aside || echo fixed; touch data/beside";
    let ran = run_with_store(&shell, "data/store", "--rw . --cwd .", script);
    assert_eq!((ran.status, &*ran.stdout), (0, "closed\nfixed\n"), "{}", ran.stderr);

    let state = shell.state.path().display();
    let script = format!("cd {state}/plimsoll-*; ls; touch planted || echo closed");
    assert_eq!(shell.run(&format!("--rw {state}"), &script).stdout, "closed\n");
    let own = shell.state.path().read_dir().unwrap().next().unwrap().unwrap().path();
    fs::write(own.join("snapshot"), "").unwrap();
    assert_eq!(shell.run(&format!("--ro {state}"), &script).stdout, "closed\n");
    Ok(())
}

async fn a_grant_that_cannot_be_made_safe_is_refused(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let path = |name| shell.here.path().join(name);
    ["store/images", "home"].iter().for_each(|name| fs::create_dir_all(path(name)).unwrap());
    symlink(path(&"store"), path(&"home/link")).unwrap();
    for (store, flags) in [("store", "--rw store/images"), ("home/link", "--rw home")] {
        let ran = run_with_store(&shell, store, flags, "echo ran");
        assert!(
            ran.status == 125 && ran.stderr.contains("store of images"),
            "{flags}: {}",
            ran.stderr
        );
        assert_eq!(
            run_with_store(&shell, store, &flags.replace("rw", "ro"), "echo ran").stdout,
            "ran\n"
        );
    }
    Ok(())
}

async fn a_failed_teardown_is_reported(subject: Subject) -> Outcome {
    let shell = Shell::new(&subject);
    let mut command = shell.command("--rw . --cwd .", "touch up; cat");
    let mut host = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the program started", || shell.here.path().join("up").exists()).await;
    let own = shell.state.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let lock = |is_locked: bool| match is_root() {
        true => Command::new("chattr")
            .arg(if is_locked { "+i" } else { "-i" })
            .arg(&own)
            .status()
            .is_ok_and(|s| s.success()),
        false => {
            fs::set_permissions(&own, Permissions::from_mode(if is_locked { 0o500 } else { 0o700 }))
                .is_ok()
        }
    };
    let was_locked = lock(true);
    drop(host.stdin.take());
    let output = host.wait_with_output().unwrap();
    lock(false);
    if !was_locked {
        return Err(Skip("root cannot make a folder immutable here".into()));
    }
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.success() && said.contains("cannot remove the sandbox's folder"),
        "{said}"
    );
    Ok(())
}
