//! The kernel tier is observed, and not taken on runsc's word.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use plimsoll::{Error, ErrorKind, GvisorSandbox, Plimsoll, Request, Sandbox, Termination, Tier};
use plimsoll_conformance::{Outcome, Skip, Subject, Suite, checks, open_folder};
use tempfile::TempDir;

fn main() -> ExitCode {
    let backend: Arc<dyn Sandbox> = Arc::new(GvisorSandbox::new());
    checks!(Suite::new(), "gvisor", backend;
        a_runsc_that_starts_runc_is_caught_also_after_a_good_run,
        a_failing_runsc_is_quoted_and_its_noise_stays_out_of_the_output,
        a_runsc_that_sends_anything_is_refused,
        running_out_of_memory_is_named_however_the_sandbox_dies,
        the_code_cannot_reach_the_supervisor,
    )
    .run()
}

/// A folder with a `runsc` that can be swapped for a script.
struct Stand {
    folder: TempDir,
    grant: TempDir,
    sandbox: Plimsoll,
}

impl Stand {
    /// The real runsc is put where a build's own further programs go, so a script can start it.
    async fn new(subject: &Subject) -> Stand {
        let real = PathBuf::from(&subject.run(Request::new("true")).await.evidence()["runsc"]);
        let folder = open_folder();
        fs::create_dir(folder.path().join("gvisor-bin")).unwrap();
        let copy = std::process::Command::new("cp")
            .arg(real)
            .arg(folder.path().join("gvisor-bin/real"))
            .status();
        assert!(copy.unwrap().success());
        let backend = GvisorSandbox::new().runsc(folder.path().join("runsc"));
        Stand {
            sandbox: Plimsoll::builder(Tier::Kernel).backend(backend).build(),
            folder,
            grant: open_folder(),
        }
    }

    /// Every such runsc answers questions as the real one does. `on_run` is what it does for a run.
    fn install(&self, on_run: &str) {
        let script = format!(
            "#!/bin/sh\nreal=\"${{0%/*}}/gvisor-bin/real\"\n[ $# = 1 ] && exec \"$real\" \"$1\"\n{on_run}\n"
        );
        // Written by another process, so that no thread of this one holds it open while it is run.
        let mut write = std::process::Command::new("sh");
        write.args(["-c", "printf %s \"$0\" > next && mv next runsc", &script]);
        assert!(write.current_dir(self.folder.path()).status().unwrap().success());
        fs::set_permissions(self.folder.path().join("runsc"), Permissions::from_mode(0o755))
            .unwrap();
    }

    async fn try_run(&self) -> Result<String, Error> {
        let ran = self.grant.path().join("ran");
        let request = Request::new("sh").args(["-c", "touch $0; echo own"]).arg(&ran);
        let outcome = self.sandbox.run(request.writable(self.grant.path())).await;
        assert_eq!(fs::remove_file(ran).is_ok(), outcome.is_ok());
        outcome.map(|result| (result.stdout_text() + result.stderr_text()).into_owned())
    }
}

async fn a_runsc_that_starts_runc_is_caught_also_after_a_good_run(subject: Subject) -> Outcome {
    if !["/usr/sbin/runc", "/usr/bin/runc"].iter().any(|path| fs::exists(path).unwrap()) {
        return Err(Skip::for_lack_of("runc"));
    }
    let stand = Stand::new(&subject).await;
    for _ in 0..2 {
        // Detached, runc hands the channel on as it is.
        stand.install(
            "runc --root /tmp/runc --rootless true run -d --no-new-keyring -b /bundle x; sleep 60",
        );
        let error = stand.try_run().await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::FloorNotMet, false));
        // This reason means that runc did start the supervisor, and that the launch check saw it.
        assert!(error.to_string().contains("on the host's own kernel"), "{error}");

        stand.install("exec \"$real\" \"$@\"");
        assert_eq!(stand.try_run().await.unwrap(), "own\n");
    }
    Ok(())
}

async fn a_failing_runsc_is_quoted_and_its_noise_stays_out_of_the_output(
    subject: Subject,
) -> Outcome {
    let stand = Stand::new(&subject).await;
    stand.install("echo noise; echo noise >&2; exec \"$real\" \"$@\"");
    assert_eq!(stand.try_run().await.unwrap(), "own\n");

    stand.install(
        "exec \"$real\" --root=/tmp/state --rootless --network=none run --bundle /absent x",
    );
    let message = stand.try_run().await.unwrap_err().to_string();
    assert!(message.contains("runsc said") && message.contains("/absent/config.json"), "{message}");

    stand.install("env | grep -v ^PWD=; printf '\\033[2J'");
    let message = stand.try_run().await.unwrap_err().to_string();
    assert!(
        message.ends_with(r#"said "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "\u{1b}[2J""#),
        "{message}"
    );
    Ok(())
}

async fn a_runsc_that_sends_anything_is_refused(subject: Subject) -> Outcome {
    let stand = Stand::new(&subject).await;
    // A frame that is too long, one of no kind, one out of turn, one that is cut, and no end of them.
    for said in [
        r"printf '\377\377\377\377'",
        r"printf '\1\0\0\0\77'",
        r"printf '\11\0\0\0\4\1\0\0\0\0\0\0\0'",
        r"printf '\11\0\0\0\1'",
        "cat /dev/zero",
        r"while printf '\2\0\0\0\0\0'; do :; done",
    ] {
        stand.install(&format!("{said} >&0"));
        assert!(!stand.try_run().await.unwrap_err().may_have_run(), "{said}");
    }
    Ok(())
}

async fn running_out_of_memory_is_named_however_the_sandbox_dies(subject: Subject) -> Outcome {
    // The host's kernel picks the code's process for the first, and gVisor itself for the second.
    let touching = "python3 -c 'import time; b = b\"m\" * (300 << 20); time.sleep(20)'; exit 1";
    for script in [touching, "head -c 300M /dev/zero > /tmp/f; sleep 20"] {
        let result = subject.run(Request::new("sh").args(["-c", script]).memory(64 << 20)).await;
        assert_eq!(result.termination(), Termination::MemoryLimit, "{result:?}");
    }
    Ok(())
}

async fn the_code_cannot_reach_the_supervisor(subject: Subject) -> Outcome {
    // Of a target's descriptors, only pipes and /dev/null may open: the code has its like already.
    let script = r#"
import os, resource, stat, subprocess
def reopen(pid):
    for name in os.listdir(f"/proc/{pid}/fd"):
        try:
            mode = os.fstat(os.open(f"/proc/{pid}/fd/{name}", os.O_WRONLY | os.O_NONBLOCK)).st_mode
        except OSError:
            continue
        if not stat.S_ISFIFO(mode) and not stat.S_ISCHR(mode):
            return
    raise OSError
own = subprocess.Popen(["sleep", "60"], stdout=open("file", "w"))
for pid in (1, os.getppid(), own.pid):
    for attempt in (
        lambda: reopen(pid),
        lambda: os.open(f"/proc/{pid}/mem", os.O_RDONLY),
        lambda: resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, 0)),
        lambda: os.kill(pid, 19),
        lambda: os.kill(pid, 9),
    ):
        try:
            attempt()
            print("y", end="")
        except OSError:
            print("n", end="")
    print()
os._exit(3)
"#;
    let result = subject.run(Request::new("python3").args(["-c", script])).await;
    assert_eq!(result.stdout_text(), "nnnnn\nnnnnn\nyyyyy\n", "{}", result.stderr_text());
    assert_eq!(result.termination(), Termination::Exited { code: 3 });
    Ok(())
}
