//! However a run ends or fails to start, the host is left as it was.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

mod backends;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{self, ExitCode};
use std::sync::Arc;

use backends::Setup;
use plimsoll::{
    Cell, Child, Command, ErrorKind, Plimsoll, Request, Sandbox, Spec, Termination, Tier,
};
use plimsoll_conformance::{
    Footprint, Outcome, Subject, Suite, Watched, checks, eventually, open_folder,
};
use tokio::runtime::Builder;

fn main() -> ExitCode {
    let add = |suite: Suite, backend: Arc<dyn Sandbox>| {
        checks!(suite, backend.name(), backend;
            a_finished_run_leaves_nothing,
            a_program_that_ends_right_after_its_run_leaves_nothing,
            no_process_of_the_code_outlives_its_result,
            dropping_the_future_leaves_nothing,
            dropping_the_runtime_leaves_nothing,
            a_run_outlives_the_thread_that_started_it,
            runs_from_many_threads_do_not_mix,
            a_killed_supervisor_is_a_lost_sandbox_and_leaves_nothing,
            a_failure_at_each_step_names_it_and_leaves_nothing,
        )
    };
    // The vm tier keeps snapshots between runs, and has its own checks of this kind.
    Plimsoll::built_in()
        .into_iter()
        .filter(|backend| backend.tier() < Tier::Vm)
        .fold(Suite::new().serial(), add)
        .run()
}

fn watch(subject: &Subject, fail_at: Option<u32>) -> Watched {
    Watched::new(|state| {
        Setup { fail_at, ..Setup::default() }.backend(subject.backend.name(), state)
    })
}

/// Starts a command with a child in another session, and lists all processes of its sandbox.
async fn start_tree(watched: &Watched) -> (Child, Vec<u32>) {
    let mut child = watched.sandbox.spawn(sh("setsid sleep 60 & echo up; sleep 60")).await.unwrap();
    child.read().await.unwrap();
    assert!(!watched.is_clean());
    (child, Footprint::descendants(process::id()))
}

fn sh(script: &str) -> Request {
    Request::new("sh").args(["-c", script])
}

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

async fn a_finished_run_leaves_nothing(subject: Subject) -> Outcome {
    let watched = watch(&subject, None);
    let awkward = r#"
import os
os.makedirs("fixed/shut")
os.symlink("/usr", "fixed/shut/link")
os.chmod("fixed/shut", 0)
os.chmod("fixed", 0o500)
for _ in range(1500):
    os.mkdir("deeper")
    os.chdir("deeper")
"#;
    let open = descriptors();
    let result = watched.sandbox.run(Request::new("python3").args(["-c", awkward])).await.unwrap();
    assert!(result.success(), "{result:?}");
    watched.sandbox.drain().await;
    assert!(watched.is_clean());
    eventually("its descriptors were closed", || descriptors() <= open).await;
    Ok(())
}

async fn a_program_that_ends_right_after_its_run_leaves_nothing(subject: Subject) -> Outcome {
    let watched = watch(&subject, None);
    for begin in [Builder::new_current_thread, Builder::new_multi_thread].repeat(5) {
        // As `#[tokio::main]` does, it drops its runtime at once.
        let main =
            || begin().enable_all().build().unwrap().block_on(watched.sandbox.run(sh("touch f")));
        assert!(std::thread::scope(|scope| scope.spawn(main).join().unwrap()).unwrap().success());
        assert!(watched.is_clean());
    }
    Ok(())
}

async fn no_process_of_the_code_outlives_its_result(subject: Subject) -> Outcome {
    let (grant, linger) =
        (open_folder(), "(while :; do printf . >> beats; done) & until [ -s beats ]; do :; done");
    let spec = Spec::new().writable(grant.path()).cwd(grant.path());
    let beats = || std::fs::metadata(grant.path().join("beats")).unwrap().len();
    for cell in [Cell::shell(linger), Cell::python(format!("import os\nos.system({linger:?})"))] {
        assert!(subject.runner.eval(spec.clone(), cell).await.unwrap().result.success());
        let at_the_result = beats();
        subject.runner.drain().await;
        assert_eq!(beats(), at_the_result);
        std::fs::remove_file(grant.path().join("beats")).unwrap();
    }
    Ok(())
}

async fn dropping_the_future_leaves_nothing(subject: Subject) -> Outcome {
    let watched = watch(&subject, None);
    let (child, processes) = start_tree(&watched).await;
    drop(child.wait());
    eventually("all was removed", || watched.is_clean()).await;
    assert!(!processes.into_iter().any(Footprint::is_alive));

    // Also at each point of the launch where it waits.
    for polls in 0.. {
        let mut run = Box::pin(watched.sandbox.spawn(sh("sleep 60")));
        let mut left = polls;
        let started = std::future::poll_fn(|context| match run.as_mut().poll(context) {
            std::task::Poll::Pending if left == 0 => false.into(),
            polled => {
                left -= 1;
                polled.map(|child| child.is_ok())
            }
        });
        let started = started.await;
        drop(run);
        if started {
            break;
        }
    }
    eventually("all was removed", || watched.is_clean()).await;
    Ok(())
}

async fn dropping_the_runtime_leaves_nothing(subject: Subject) -> Outcome {
    let watched = watch(&subject, None);
    let in_own_runtime = || {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(start_tree(&watched))
    };
    let (_child, processes) =
        std::thread::scope(|scope| scope.spawn(in_own_runtime).join().unwrap());
    eventually("all was removed", || watched.is_clean()).await;
    assert!(!processes.into_iter().any(Footprint::is_alive));
    Ok(())
}

async fn a_run_outlives_the_thread_that_started_it(subject: Subject) -> Outcome {
    // The launch happens on a blocking thread, so this runtime lets those exit at once too.
    let mut runtime = Builder::new_multi_thread();
    let runtime =
        runtime.thread_keep_alive(std::time::Duration::ZERO).enable_all().build().unwrap();
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let (before, handle) = (threads(), runtime.handle().clone());
    let start = move || handle.block_on(subject.runner.spawn(Request::new("cat"))).unwrap();
    let mut child = std::thread::spawn(start).join().unwrap();
    eventually("the starting threads exited", || threads() <= before).await;

    child.stdin().unwrap().write("still here").await.unwrap();
    let result = child.wait().await;
    assert!(result.success() && result.stdout() == b"still here", "{result:?}");
    runtime.shutdown_background();
    Ok(())
}

async fn runs_from_many_threads_do_not_mix(subject: Subject) -> Outcome {
    let watched = watch(&subject, None);
    let mut runs = tokio::task::JoinSet::new();
    for number in (0..16).map(|number| format!("run {number}")) {
        let sandbox = watched.sandbox.clone();
        runs.spawn(async move {
            let result = sandbox.run(sh("cat > f; cat f").stdin(number.clone())).await.unwrap();
            assert_eq!(result.stdout_text(), number);
        });
    }
    runs.join_all().await;
    watched.sandbox.drain().await;
    assert!(watched.is_clean());
    Ok(())
}

async fn a_killed_supervisor_is_a_lost_sandbox_and_leaves_nothing(subject: Subject) -> Outcome {
    let watched = watch(&subject, None);
    let session = watched.sandbox.session(Spec::new()).await.unwrap();
    let mut child =
        session.spawn(Command::new("sh").args(["-c", "echo up; sleep 60"])).await.unwrap();
    child.read().await.unwrap();
    let processes = Footprint::descendants(process::id());
    let own_child = watched.footprint().children.pop_last().unwrap();
    let killed =
        process::Command::new("sh").args(["-c", &format!("kill -KILL {own_child}")]).status();
    assert!(killed.unwrap().success());

    assert_eq!(child.wait().await.termination(), Termination::SandboxLost);
    assert_eq!(session.run(Command::new("true")).await.unwrap_err().kind(), ErrorKind::Closed);
    assert!(watched.is_clean());
    eventually("its processes ended", || !processes.iter().any(|pid| Footprint::is_alive(*pid)))
        .await;
    Ok(())
}

async fn a_failure_at_each_step_names_it_and_leaves_nothing(subject: Subject) -> Outcome {
    let (grant, mut steps) = (open_folder(), BTreeSet::new());
    let ran = grant.path().join("ran");
    let request = Request::new("touch").arg(&ran).writable(grant.path());
    for step in 0.. {
        let watched = watch(&subject, Some(step));
        let Err(error) = watched.sandbox.run(request.clone()).await else { break };
        assert_eq!(
            (error.kind(), error.may_have_run()),
            (ErrorKind::SetupFailed, false),
            "{error}"
        );
        assert!(!Path::new(&ran).exists() && watched.is_clean(), "after: {error}");
        let message = error.to_string();
        let named = message
            .strip_prefix("cannot ")
            .and_then(|rest| rest.split_once(": Input/output error"));
        steps
            .insert(named.unwrap_or_else(|| panic!("no step is named in: {message}")).0.to_owned());
    }
    assert!(ran.exists());
    for step in
        ["compile the seccomp filter", "drop all capabilities", "install the seccomp filter"]
    {
        assert!(steps.contains(step), "{step} is not among {steps:?}");
    }
    Ok(())
}
