//! What is particular to the vm tier. It needs a working KVM, which the lab has.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

use std::fs;
use std::path::Path;
use std::process::{self, ExitCode};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use plimsoll::{
    Child, Command, Control, Danger, Enforcement, ErrorKind, FirecrackerSandbox, NoteKind,
    Plimsoll, Request, Sandbox, Script, Spec, Termination, Tier,
};
use plimsoll_conformance::{Footprint, Outcome, Subject, Suite, Watched, checks, open_folder};

const WAIT: Duration = Duration::from_secs(120);

fn main() -> ExitCode {
    let backend: Arc<dyn Sandbox> = Arc::new(FirecrackerSandbox::new());
    checks!(Suite::new().serial(), "firecracker", backend;
        brief_restored_guests_share_no_files_randomness_or_time,
        brief_the_vmm_is_confined_and_the_code_cannot_call_the_host,
        changes_to_a_grant_are_written_back_after_each_command,
        a_conflict_with_the_host_loses_neither_version,
        only_the_memory_in_use_is_saved_whoever_runs_the_vmm,
        a_killed_vmm_is_a_lost_sandbox_and_leaves_nothing,
        a_hung_guest_times_out_and_leaves_nothing,
        a_guest_that_panics_is_a_lost_sandbox_and_leaves_nothing,
        a_guest_that_does_not_boot_is_refused_and_not_tried_again,
    )
    .run()
}

fn watch(backend: FirecrackerSandbox) -> Watched {
    Watched::new(|state| Arc::new(backend.state_dir(state)))
}

fn sh(script: &str) -> Request {
    Request::new("sh").args(["-c", script])
}

/// Starts a command, and finds its VMM among this process's descendants.
async fn start(
    sandbox: impl AsyncFn(Request) -> plimsoll::Result<Child>,
    request: Request,
) -> (Child, u32) {
    let mut child = sandbox(request).await.unwrap();
    child.read().await.unwrap();
    let is_vmm = |pid: &u32| {
        fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"firecracker\n")
    };
    (child, Footprint::descendants(process::id()).into_iter().find(is_vmm).unwrap())
}

fn signal(name: &str, pid: u32) {
    assert!(
        process::Command::new("sh")
            .args(["-c", &format!("kill -{name} {pid}")])
            .status()
            .unwrap()
            .success()
    );
}

async fn brief_restored_guests_share_no_files_randomness_or_time(subject: Subject) -> Outcome {
    let script =
        "ls -A . /tmp | wc -l; touch here /tmp/here; od -An -N16 -tx8 /dev/urandom; date +%s";
    let (mut numbers, now) =
        (Vec::new(), || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs());
    for _ in 0..3 {
        let (before, result) = (now(), subject.run(sh(script)).await);
        let text = result.stdout_text().into_owned();
        let [names, random, time] = text.lines().collect::<Vec<_>>()[..] else {
            panic!("{result:?}")
        };
        assert!(names == "3" && (before - 1..=now()).contains(&time.parse().unwrap()), "{text}");
        assert!(!numbers.contains(&random.to_owned()));
        numbers.push(random.to_owned());
        assert!(numbers.len() == 1 || result.evidence()["machine"].contains("restored"));
    }
    Ok(())
}

async fn brief_the_vmm_is_confined_and_the_code_cannot_call_the_host(subject: Subject) -> Outcome {
    let request = sh(
        "echo up; read _; ls /sys /dev/vd* /dev/vsock; perl -e 'socket(S, 40, 1, 0) or print $! + 0'",
    );
    let (child, vmm) = start(async |request| subject.runner.spawn(request).await, request).await;
    let of_vmm = |file: &str| fs::read_to_string(format!("/proc/{vmm}/{file}")).unwrap();
    assert_eq!(of_vmm("net/dev").lines().skip(2).count(), 1, "it has more than loopback");
    for line in of_vmm("mounts").lines() {
        let words: Vec<_> = line.split(' ').collect();
        let own = ["/vm/", "/template/", "/dev/", "/lib", "/usr/lib", "/etc/ld.so.cache"];
        assert!(
            own.iter().any(|start| words[1].starts_with(start))
                || ["/", "/proc", "/run"].contains(&words[1]),
            "{line}"
        );
        assert_eq!(words[3].starts_with("rw"), words[1] == "/run", "{line}");
    }
    let result = child.wait().await;
    assert_eq!(result.stdout_text(), "up\n97", "{result:?}");
    assert!(
        result.runtime_version().starts_with("Firecracker v")
            && result.evidence()["vmm"].contains("seccomp")
    );
    Ok(())
}

async fn changes_to_a_grant_are_written_back_after_each_command(subject: Subject) -> Outcome {
    let folder = open_folder();
    let on_host = |script: &str| {
        let said = process::Command::new("sh")
            .args(["-ec", script])
            .current_dir(folder.path())
            .output()
            .unwrap();
        String::from_utf8(said.stdout).unwrap()
    };
    on_host("mkdir -p old/deep kept; echo 1 | tee old/deep/a kept/b c swap");
    let session = subject
        .session(Spec::new().memory(128 << 20).writable(folder.path()).cwd(folder.path()))
        .await;
    let look = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; grep -r . . | sort";
    for change in [
        "echo 2 >> c; mkdir -p new/sub; echo 3 > new/sub/d; ln -s c link; chmod 700 kept kept/b",
        "rm -r old swap; mkdir old swap; echo 4 > old/e; mv new moved; ln -sf kept link",
        "echo 5 > old/e; rm -r moved/sub kept; echo 6 > kept",
    ] {
        let result =
            session.shell(Script::new(format!("{change}; {look}")).timeout(WAIT)).await.unwrap();
        assert_eq!(
            (&*on_host(look), result.notes()),
            (&*result.stdout_text(), &[][..]),
            "{change}"
        );
        assert_eq!(result.controls().get(&Control::LIVE_GRANTS), Enforcement::Absent);
    }
    session.write_file(folder.path().join("written"), "7").await.unwrap();
    // It reads before it writes, so the write causes no page fault.
    let map = "import mmap; f = open('written', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] += 2";
    assert!(
        session
            .run(Command::new("python3").args(["-c", map]).timeout(WAIT))
            .await
            .unwrap()
            .success()
    );
    let job = Command::new("sh").args(["-c", "echo 8 > by-job; echo done; sleep 600"]);
    session.background(job).await.unwrap().wait_for_output("done", WAIT).await.unwrap();
    session.close().await.unwrap();
    assert_eq!(on_host("cat written by-job"), "98\n");
    Ok(())
}

async fn a_conflict_with_the_host_loses_neither_version(subject: Subject) -> Outcome {
    let folder = open_folder();
    let write = |names: &[&str], text| {
        names.iter().for_each(|name| fs::write(folder.path().join(name), text).unwrap())
    };
    write(&["both", "removed", "free"], "start");
    let session = subject
        .session(Spec::new().memory(128 << 20).writable(folder.path()).cwd(folder.path()))
        .await;
    write(&["both", "removed", "added"], "the host's");
    let result = session
        .shell(Script::new("printf guest | tee both added free; rm removed").timeout(WAIT))
        .await
        .unwrap();
    let read = |top: &Path, name| fs::read_to_string(top.join(name)).unwrap();
    assert_eq!(
        ["both", "removed", "added", "free"].map(|name| read(folder.path(), name)),
        ["the host's", "the host's", "the host's", "guest"]
    );

    let [note] = result.notes() else { panic!("{result:?}") };
    assert!(note.kind == NoteKind::NOT_WRITTEN_BACK && note.text.contains("removed"), "{note}");
    let aside = Path::new(note.text.rsplit('"').nth(1).unwrap());
    let kept = aside.join(folder.path().strip_prefix("/").unwrap());
    assert_eq!(["both", "added"].map(|name| read(&kept, name)), ["guest"; 2]);
    fs::remove_dir_all(aside).unwrap();
    Ok(())
}

async fn only_the_memory_in_use_is_saved_whoever_runs_the_vmm(_: Subject) -> Outcome {
    let state = open_folder();
    let backend = FirecrackerSandbox::new().state_dir(state.path());
    let runner = Plimsoll::builder(Tier::Vm).backend(backend).build();
    // The second launch leaves a snapshot for later ones.
    for _ in 0..2 {
        assert!(runner.run(sh("")).await.unwrap().success());
    }
    let _template = runner.template(Spec::new().danger(Danger::HOST_ROOT), [""; 0]).await.unwrap();
    let said = process::Command::new("du").arg("-sm").arg(state.path()).output().unwrap().stdout;
    let mebibytes = str::from_utf8(&said).unwrap().split('\t').next().unwrap().parse().unwrap();
    assert!((100..600).contains(&mebibytes), "{mebibytes} MiB");
    Ok(())
}

async fn a_killed_vmm_is_a_lost_sandbox_and_leaves_nothing(_: Subject) -> Outcome {
    let watched = watch(FirecrackerSandbox::new());
    let (child, vmm) =
        start(async |request| watched.sandbox.spawn(request).await, sh("echo up; sleep 60")).await;
    signal("KILL", vmm);
    assert_eq!(child.wait().await.termination(), Termination::SandboxLost);
    watched.assert_clean().await;
    Ok(())
}

async fn a_hung_guest_times_out_and_leaves_nothing(_: Subject) -> Outcome {
    let watched = watch(FirecrackerSandbox::new());
    let request = sh("echo up; sleep 60").timeout(Duration::from_secs(8));
    let (child, vmm) = start(async |request| watched.sandbox.spawn(request).await, request).await;
    signal("STOP", vmm);
    let result = child.wait().await;
    assert_eq!((result.termination(), result.stdout()), (Termination::TimedOut, &b"up\n"[..]));
    assert!(!Footprint::is_alive(vmm));
    watched.assert_clean().await;
    Ok(())
}

async fn a_guest_that_panics_is_a_lost_sandbox_and_leaves_nothing(subject: Subject) -> Outcome {
    let request = sh("head -c 100M /dev/zero | tail").memory(32 << 20);
    assert_eq!(subject.run(request.clone()).await.termination(), Termination::MemoryLimit);
    let watched = watch(FirecrackerSandbox::new().boot_arguments("sysctl.vm.panic_on_oom=2"));
    assert_eq!(watched.sandbox.run(request).await.unwrap().termination(), Termination::SandboxLost);
    watched.assert_clean().await;
    Ok(())
}

async fn a_guest_that_does_not_boot_is_refused_and_not_tried_again(_: Subject) -> Outcome {
    let watched = watch(FirecrackerSandbox::new().boot_deadline(Duration::from_millis(1)));
    for remembered in [false, true] {
        let error = watched.sandbox.run(Request::new("true")).await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::FloorNotMet, false));
        let message = error.to_string();
        assert!(
            message.contains("did not boot within") && message.contains("remembered") == remembered,
            "{message}"
        );
        watched.assert_clean().await;
    }
    Ok(())
}
