//! What is particular to one of the built-in walls.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::ExitCode;
use std::sync::Arc;

use plimsoll::{
    Command, ContainerSandbox, Control, Danger, Enforcement, ErrorKind, GvisorSandbox, Plimsoll,
    ProcessSandbox, Request, Sandbox, Spec, Termination, Tier,
};
use plimsoll_conformance::{Footprint, Outcome, Skip, Subject, Suite, checks, open_folder};

fn main() -> ExitCode {
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    let suite = checks!(Suite::new(), "process", process;
        each_danger_opens_one_thing_and_shows_on_the_result,
        the_network_danger_shows_as_a_missing_control,
        a_danger_that_would_open_other_sandboxes_is_refused,
        under_systemd_one_scope_holds_every_sandbox_and_not_the_caller,
        the_code_cannot_end_its_keeper,
        a_program_can_schedule_itself_and_its_threads,
        a_file_systems_own_requests_are_unknown,
        huge_pages_and_delegations_are_denied,
        risky_calls_are_denied,
        grants_that_would_undo_the_wall_are_refused,
        an_unusable_cgroup_parent_is_an_error,
    );
    let gvisor: Arc<dyn Sandbox> = Arc::new(GvisorSandbox::new());
    let suite = checks!(suite, "gvisor", gvisor;
        only_scratch_space_is_writable,
        dangers_do_not_open_a_private_view,
        risky_calls_are_denied,
        grants_that_would_undo_the_wall_are_refused,
    );
    checks!(suite, "container", container;
        a_program_can_schedule_itself_and_its_threads,
        a_file_systems_own_requests_are_unknown,
        huge_pages_and_delegations_are_denied,
        the_view_holds_nothing_else_of_the_host,
        only_scratch_space_is_writable,
        dangers_do_not_open_a_private_view,
        ending_the_keeper_cannot_forge_a_result,
        starving_the_supervisor_ends_the_sandbox,
        risky_calls_are_denied,
        grants_that_would_undo_the_wall_are_refused,
    )
    .run()
}

fn sh(script: &str) -> Request {
    Request::new("sh").args(["-c", script, "sh"])
}

fn python(script: &str) -> Request {
    Request::new("python3").args(["-c", script])
}

async fn each_danger_opens_one_thing_and_shows_on_the_result(subject: Subject) -> Outcome {
    let [in_tmp, in_shm] = ["/tmp", "/dev/shm"].map(|folder| {
        tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o644))
            .tempfile_in(folder)
            .unwrap()
    });
    let uses = [
        (Danger::HOST_TMP, format!("open({:?})", in_tmp.path())),
        (Danger::HOST_SHM, format!("open({:?})", in_shm.path())),
        (Danger::HOST_PROC, format!("open('/proc/{}/status')", std::process::id())),
        (Danger::HOST_PTYS, "import os; os.openpty(); os.listdir('/dev/pts')".into()),
    ];
    for (danger, script) in &uses {
        let others = uses.iter().map(|(other, _)| other.clone()).filter(|other| other != danger);
        assert!(
            !subject.run(others.fold(python(script), Request::danger)).await.success(),
            "{danger}"
        );
        let opened = subject.run(python(script).danger(danger.clone())).await;
        assert!(opened.success() && opened.dangers().iter().eq([danger]), "{opened:?}");
    }
    Ok(())
}

async fn the_network_danger_shows_as_a_missing_control(subject: Subject) -> Outcome {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let connect =
        python(&format!("import socket; socket.create_connection(('127.0.0.1', {port}))"));
    let result = subject.run(connect.danger(Danger::HOST_NETWORK)).await;
    assert!(result.success(), "{result:?}");
    assert_eq!(result.controls().get(&Control::NETWORK), Enforcement::Absent);
    Ok(())
}

async fn a_danger_that_would_open_other_sandboxes_is_refused(_: Subject) -> Outcome {
    let state = tempfile::tempdir_in("/tmp").unwrap();
    let backend = ProcessSandbox::new().state_dir(state.path());
    let sandbox = Plimsoll::builder(Tier::Process).backend(backend).build();
    let error = sandbox.run(Request::new("true").danger(Danger::HOST_TMP)).await.unwrap_err();
    assert!(error.to_string().contains("PLIMSOLL_STATE_DIR") && !error.may_have_run(), "{error}");
    Ok(())
}

async fn under_systemd_one_scope_holds_every_sandbox_and_not_the_caller(
    subject: Subject,
) -> Outcome {
    let cgroup_of = |process: &str| {
        std::fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap_or_default()
    };
    let own = cgroup_of("self");
    if !own.starts_with("0::/user.slice") || !own.contains("/session-") {
        return Err(Skip("this is no login session of systemd's with cgroup v2".into()));
    }
    let other = Plimsoll::builder(Tier::Process).backend(ProcessSandbox::new()).build();
    let sessions = [subject.session(Spec::new()).await, other.session(Spec::new()).await.unwrap()];
    for session in &sessions {
        let result = session.run(Command::new("true")).await.unwrap();
        assert_eq!(result.controls().get(&Control::MEMORY), Enforcement::Enforced);
    }
    let cgroups =
        Footprint::descendants(std::process::id()).into_iter().map(|id| cgroup_of(&id.to_string()));
    let scopes = BTreeSet::from_iter(
        cgroups.filter_map(|path| Some(path.split_once(".scope")?.0.to_owned())),
    );
    assert!(
        scopes.len() == 1 && scopes.iter().all(|scope| scope.contains("/plimsoll-")),
        "{scopes:?}"
    );
    assert_eq!(cgroup_of("self"), own);
    Ok(())
}

async fn the_code_cannot_end_its_keeper(subject: Subject) -> Outcome {
    let script = "kill -KILL $PPID || echo denied; kill -STOP $PPID || echo denied";
    assert_eq!(subject.output(sh(script)).await, "denied\ndenied\n");
    Ok(())
}

async fn ending_the_keeper_cannot_forge_a_result(subject: Subject) -> Outcome {
    let held = subject
        .run(sh("kill -KILL 1; kill -STOP 1 $PPID; ls /proc/1/fd /proc/$PPID/fd; exit 3"))
        .await;
    assert_eq!(held.termination(), Termination::Exited { code: 3 });
    assert_eq!(held.stderr_text().matches("Permission denied").count(), 2, "{held:?}");
    let killed = subject.run(sh("kill -KILL $PPID; exit 0")).await;
    assert_eq!(killed.termination(), Termination::SandboxLost);
    Ok(())
}

async fn starving_the_supervisor_ends_the_sandbox(subject: Subject) -> Outcome {
    let starve =
        sh("prlimit --nofile=0 --pid $PPID; prlimit --nofile=0 --pid 1; echo done; sleep 60");
    let result = subject.run(starve).await;
    assert_eq!(result.termination(), Termination::SandboxLost, "{result:?}");
    Ok(())
}

async fn risky_calls_are_denied(subject: Subject) -> Outcome {
    // The arguments are such that a kernel would answer with another error, or do nothing of note.
    let script = r#"
import ctypes, errno, platform
libc = ctypes.CDLL(None, use_errno=True)
x86 = platform.machine() == "x86_64"
for name, numbers, *arguments in (
    ("unshare", (272, 97), 0x10000000),
    ("clone", (56, 220), 0x10000200, 0, 0, 0, 0),
    ("clone3", (435, 435), 0, 0),
    ("io_uring", (425, 425), 0, 0),
    ("keyctl", (250, 219), -1),
    ("ptrace", (101, 117), 2, 0, 0, 0),
    ("listener", (317, 277), 1, 8, 0),
    ("vsock", (41, 198), 40, 99, 0),
):
    libc.syscall(numbers[not x86], *arguments)
    print(errno.errorcode.get(ctypes.get_errno()), end=" ")
    ctypes.set_errno(0)
"#;
    let socket = if subject.tier() == Tier::Process { "EACCES" } else { "EAFNOSUPPORT" };
    let walled = subject.output(python(script)).await;
    assert_eq!(walled, format!("EPERM EPERM ENOSYS ENOSYS ENOSYS EPERM EPERM {socket} "));

    let open = without_a_wall(script);
    assert!(open.ends_with("ESRCH EFAULT EINVAL "), "without a wall: {open}");
    Ok(())
}

async fn a_file_systems_own_requests_are_unknown(subject: Subject) -> Outcome {
    // A btrfs snapshot, dropping an fscrypt key, and typing into a terminal. The kernel would say that
    // -1 is no descriptor, as it does to the last, which is allowed.
    let script = r#"
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
for request in 0x50009417, 0xC0406618, 0x5412, 0x5401:
    libc.ioctl(-1, ctypes.c_ulong(request), 0)
    print(errno.errorcode[ctypes.get_errno()], end=" ")
"#;
    assert_eq!(subject.output(python(script)).await, "ENOTTY ENOTTY ENOTTY EBADF ");
    assert_eq!(without_a_wall(script), "EBADF EBADF EBADF EBADF ");
    Ok(())
}

async fn huge_pages_and_delegations_are_denied(subject: Subject) -> Outcome {
    let script = r#"
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
size, none = ctypes.c_size_t(4096), ctypes.c_long(0)
for call, *arguments in (libc.mmap, none, size, 1, 0x40002, -1, none), (libc.fcntl, -1, 1040, none):
    call(*arguments)
    print(errno.errorcode[ctypes.get_errno()], end=" ")
"#;
    assert_eq!(subject.output(python(script)).await, "ENOMEM EINVAL ");
    assert_eq!(without_a_wall(script), "EBADF EBADF ");
    Ok(())
}

fn without_a_wall(script: &str) -> String {
    let ran = std::process::Command::new("python3").args(["-c", script]).output().unwrap();
    String::from_utf8(ran.stdout).unwrap()
}

async fn a_program_can_schedule_itself_and_its_threads(subject: Subject) -> Outcome {
    let script = r#"
import os, threading
thread = threading.Thread(target=threading.Event().wait, daemon=True)
thread.start()
os.sched_setaffinity(thread.native_id, os.sched_getaffinity(0))
os.setpriority(os.PRIO_PROCESS, os.getpid(), 19)
print(os.getpriority(os.PRIO_PROCESS, 0))
"#;
    for request in [python(script), python(script).cpus(1.0)] {
        assert_eq!(subject.output(request).await, "19\n");
    }
    Ok(())
}

async fn grants_that_would_undo_the_wall_are_refused(subject: Subject) -> Outcome {
    let any = Request::new("true");
    let reading = ["/", "/proc", "/dev", "/proc/self/root"].map(|path| any.clone().read_only(path));
    for request in reading.into_iter().chain([any.writable("/sys")]) {
        assert_eq!(subject.refusal(request).await.kind(), ErrorKind::InvalidRequest);
    }
    Ok(())
}

async fn an_unusable_cgroup_parent_is_an_error(_: Subject) -> Outcome {
    let folder = open_folder();
    let backend = ProcessSandbox::new().cgroup_parent(folder.path());
    let sandbox = Plimsoll::builder(Tier::Process).backend(backend).build();
    let error = sandbox.run(Request::new("true")).await.unwrap_err();
    assert!(
        error.to_string().contains("cannot use the cgroup") && !error.may_have_run(),
        "{error}"
    );
    Ok(())
}

async fn the_view_holds_nothing_else_of_the_host(subject: Subject) -> Outcome {
    let listed = subject
        .output(sh("ls -A / /etc /dev /var /var/tmp; ls /proc | grep '^[0-9]'; hostname"))
        .await;
    let known = "/: /dev: /etc: /var: /var/tmp: var bin dev etc lib lib32 lib64 libx32 proc sandbox sbin tmp usr \
                 fd full null ptmx pts random shm stderr stdin stdout tty urandom zero alternatives \
                 fonts group hosts ld.so.cache localtime matplotlibrc mime.types nsswitch.conf \
                 ca-certificates java os-release passwd pki protocols services ssl 1 2 3 4 5 6";
    let mut unknown: Vec<_> = listed.split_whitespace().collect();
    unknown
        .retain(|name| !known.split(' ').any(|known| known == *name) && !name.starts_with("java-"));
    assert_eq!(unknown, [""; 0]);
    Ok(())
}

async fn only_scratch_space_is_writable(subject: Subject) -> Outcome {
    let writable =
        "for place in / /etc /usr /dev /tmp /dev/shm; do touch $place/f && echo $place; done; true";
    assert_eq!(subject.output(sh(writable)).await, "/tmp\n/dev/shm\n");
    Ok(())
}

async fn dangers_do_not_open_a_private_view(subject: Subject) -> Outcome {
    let _in_host_tmp = open_folder();
    let result = subject.run(sh("ls -A /tmp").danger(Danger::HOST_TMP)).await;
    assert!(result.success() && result.stdout().is_empty() && result.dangers().is_empty());
    Ok(())
}
