//! Pools of ready sandboxes, and the bound on those in use.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

use std::collections::BTreeSet;
use std::fs;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use plimsoll::assure::Policy;
use plimsoll::{
    Cell, Command, ContainerSandbox, Control, ErrorKind, ExecutionResult, GvisorSandbox, Language,
    Plimsoll, PoolConfig, Request, Sandbox, Spec, Termination, Tier,
};
use plimsoll_conformance::{
    Footprint, Outcome, Skip, Subject, Suite, checks, eventually, open_folder,
};

const NONE: [&str; 0] = [];

fn main() -> ExitCode {
    let mut suite = Suite::new().serial();
    for backend in Plimsoll::built_in() {
        suite = checks!(suite, backend.name(), backend;
            pooled_sandboxes_share_no_files_memory_or_random_numbers,
            the_clocks_start_when_a_sandbox_is_handed_out,
            a_pool_never_shows_a_grant_as_it_used_to_be,
        );
    }
    let (container, gvisor): (Arc<dyn Sandbox>, Arc<dyn Sandbox>) =
        (Arc::new(ContainerSandbox::new()), Arc::new(GvisorSandbox::new()));
    let suite = checks!(suite, "gvisor", gvisor; a_changed_runtime_empties_the_pool);
    checks!(suite, "container", container;
        a_pool_serves_its_own_spec_and_leaves_nothing,
        a_pool_is_bounded_and_says_why_it_cannot_be_filled,
        a_pool_launches_several_at_a_time,
        a_pooled_run_is_held_to_todays_policy_and_logged,
        a_sandbox_that_died_while_it_waited_is_not_handed_out,
        beyond_the_capacity_requests_queue_and_then_fail,
    )
    .run()
}

fn is_pooled(result: &ExecutionResult) -> bool {
    result.evidence().contains_key("launch")
}

fn sh(spec: &Spec, script: &str) -> Request {
    Request::from_parts(spec.clone(), Command::new("sh").args(["-c", script]))
}

async fn pooled_sandboxes_share_no_files_memory_or_random_numbers(subject: Subject) -> Outcome {
    let config = PoolConfig::new(2).interpreter(Language::Python, ["random", "json"]);
    let pool = subject.runner.pool(Spec::new(), config).await.unwrap();
    let code = r#"
import os, sys
assert "json" in sys.modules and "json" not in globals()
import random
for place in (".", os.environ["HOME"], os.environ["TMPDIR"]):
    open(place + "/mark", "x").close()
assert not hasattr(random, "mark")
random.mark = 1
print(random.random(), os.urandom(8).hex(), hash("seeded"))"#;
    let mut drawn = BTreeSet::new();
    for _ in 0..3 {
        let done = subject.runner.eval(Spec::new(), Cell::python(code)).await.unwrap();
        assert!(done.result.success() && done.fresh && is_pooled(&done.result), "{done:?}");
        assert_eq!(done.result.tier(), subject.tier());
        drawn.extend(done.result.stdout_text().split_whitespace().map(str::to_owned));
        pool.filled().await.unwrap();
    }
    assert_eq!(drawn.len(), 9);
    pool.close().await;
    Ok(())
}

async fn the_clocks_start_when_a_sandbox_is_handed_out(subject: Subject) -> Outcome {
    let second = Duration::from_secs(if subject.tier() == Tier::Vm { 5 } else { 1 });
    let spec = Spec::new().idle_timeout(second / 2).lifetime(second).cpu_time(second * 10);
    let pool = subject.runner.pool(spec.clone(), PoolConfig::new(1)).await.unwrap();
    // Time passing is what is tested.
    tokio::time::sleep(second + second / 10).await;
    let session = subject.runner.session(spec).await.unwrap();
    let result = session.run(Command::new("true")).await.unwrap();
    assert!(result.success() && is_pooled(&result));
    session.close().await.unwrap();
    pool.close().await;

    if subject.tier() < Tier::Vm {
        let folder = open_folder();
        fs::write(
            folder.path().join("burn.py"),
            "import time\nwhile time.process_time() < 0.7: pass",
        )
        .unwrap();
        let spec = Spec::new().read_only(folder.path()).cwd(folder.path()).cpu_time(second * 3 / 2);
        let config = PoolConfig::new(1).interpreter(Language::Python, ["burn"]);
        let pool = subject.runner.pool(spec.clone(), config).await.unwrap();
        let session = subject.runner.session(spec).await.unwrap();
        let burn = async |until| {
            session
                .eval(Cell::python(format!(
                    "import time\nwhile time.process_time() < {until}: pass"
                )))
                .await
        };
        assert!(burn(1.55).await.unwrap().result.success());
        assert_eq!(burn(20.0).await.unwrap().result.termination(), Termination::CpuLimit);
        session.close().await.unwrap();
        pool.close().await;
    }
    Ok(())
}

async fn a_pool_never_shows_a_grant_as_it_used_to_be(subject: Subject) -> Outcome {
    let folder = open_folder();
    let (granted, hides) =
        (folder.path().join("granted"), subject.needs(Control::HIDDEN_PATHS).is_ok());
    let write = |name, text| {
        fs::create_dir_all(&granted).and_then(|()| fs::write(granted.join(name), text)).unwrap()
    };
    write("file", "old");
    let spec = Spec::new().read_only(&granted).cwd(&granted);
    let spec = if hides { spec.hide(granted.join("secret")) } else { spec };
    let pool = subject.runner.pool(spec.clone(), PoolConfig::new(1)).await;
    if subject.needs(Control::LIVE_GRANTS).is_err() {
        assert_eq!(pool.unwrap_err().kind(), ErrorKind::Unsupported);
        return Ok(());
    }
    let pool = pool.unwrap();
    let see = async || {
        let result = subject.run(sh(&spec, "cat *")).await;
        pool.filled().await.unwrap();
        (result.stdout_text().into_owned(), is_pooled(&result))
    };
    write("file", "edited");
    assert_eq!(see().await, ("edited".into(), true));
    fs::rename(&granted, folder.path().join("aside")).unwrap();
    write("file", "replaced");
    assert_eq!(see().await, ("replaced".into(), false));
    for _ in (0..2).filter(|_| hides) {
        // First it appears, and then it is replaced as an editor does.
        write("draft", "secret");
        fs::rename(granted.join("draft"), granted.join("secret")).unwrap();
        assert_eq!(see().await, ("replaced".into(), false));
    }
    pool.close().await;
    Ok(())
}

async fn a_changed_runtime_empties_the_pool(subject: Subject) -> Outcome {
    let (folder, original) = (open_folder(), &subject.declared.files()["runsc"]);
    let runsc = folder.path().join("runsc");
    fs::copy(original, &runsc).unwrap();
    let sandbox =
        Plimsoll::builder(Tier::Kernel).backend(GvisorSandbox::new().runsc(&runsc)).build();
    let pool = sandbox.pool(Spec::new(), PoolConfig::new(2)).await.unwrap();
    fs::copy(original, folder.path().join("new"))
        .and_then(|_| fs::rename(folder.path().join("new"), &runsc))
        .unwrap();
    for expected in [false, true] {
        assert_eq!(is_pooled(&sandbox.run(Request::new("true")).await.unwrap()), expected);
        pool.filled().await.unwrap();
    }
    pool.close().await;
    Ok(())
}

async fn a_pool_serves_its_own_spec_and_leaves_nothing(subject: Subject) -> Outcome {
    let (spec, descendants) =
        (Spec::new().memory(64 << 20), || Footprint::descendants(std::process::id()));
    for is_closed in [true, false] {
        let pool = subject.runner.pool(spec.clone(), PoolConfig::new(3)).await.unwrap();
        assert!(
            pool.ready() == 3
                && subject.runner.pool(spec.clone(), PoolConfig::new(1)).await.is_err()
        );
        assert!(!is_pooled(&subject.run(Request::new("true")).await));
        assert_eq!(
            subject.refusal(sh(&spec, "true").floor(Tier::Kernel)).await.kind(),
            ErrorKind::FloorNotMet
        );
        let hog = subject.run(sh(&spec, "head -c 200M /dev/zero | tail").env("OWN", "1")).await;
        assert!(is_pooled(&hog) && hog.termination() == Termination::MemoryLimit);
        if is_closed {
            pool.close().await;
            assert_eq!(descendants(), [0; 0]);
        } else {
            drop(pool);
            eventually("the pool's sandboxes were gone", || descendants().is_empty()).await;
        }
        assert!(!is_pooled(&subject.run(sh(&spec, "true")).await));
    }
    Ok(())
}

async fn a_pool_is_bounded_and_says_why_it_cannot_be_filled(subject: Subject) -> Outcome {
    let python = |count| PoolConfig::new(count).interpreter(Language::Python, NONE);
    let pool = subject.runner.pool(Spec::new(), python(100).max_memory(20 << 20)).await.unwrap();
    assert!((1..10).contains(&pool.ready()) && pool.memory() <= 20 << 20, "{pool:?}");
    pool.close().await;
    for (spec, config, why) in [
        (Spec::new(), python(1).max_memory(1 << 20), "raise `max_memory`"),
        (Spec::new(), python(0), "out of range"),
        (
            Spec::new(),
            python(1).interpreter(Language::Python, ["no_such"]),
            "No module named 'no_such'",
        ),
        (
            Spec::new(),
            python(1).interpreter(Language::Python, ["os'); print('"]),
            "cannot name a module",
        ),
        (Spec::new().floor(Tier::Vm), python(1), "below the vm floor"),
    ] {
        let error = subject.runner.pool(spec, config).await.unwrap_err();
        assert!(error.to_string().contains(why) && !error.may_have_run(), "{error}");
    }
    Ok(())
}

async fn a_pooled_run_is_held_to_todays_policy_and_logged(subject: Subject) -> Outcome {
    let folder = open_folder();
    let path = folder.path().join("policy");
    let write = |more| {
        fs::write(&path, format!("version = 1\n[class.a]\nfloor = 'container'\n{more}")).unwrap()
    };
    write("");
    let (policy, spec) = (Policy::load(&path).unwrap(), Spec::new().class("a"));
    let sandbox = Plimsoll::builder(Tier::Process).backend(subject.backend).policy(&policy).build();
    let pool = sandbox.pool(spec.clone(), PoolConfig::new(1)).await.unwrap();
    for (more, expected) in [("", true), ("memory = '64MiB'", false), ("memory = '64MiB'", true)] {
        write(more);
        let result = sandbox.run(sh(&spec, "true")).await.unwrap();
        assert!(
            is_pooled(&result) == expected
                && fs::read_to_string(policy.audit_log()).unwrap().contains(result.id())
        );
        pool.filled().await.unwrap();
    }
    write("memory = '64MiB'\nrequire_acceptance = true");
    assert_eq!(sandbox.run(sh(&spec, "true")).await.unwrap_err().kind(), ErrorKind::NotAccepted);
    assert_eq!(pool.filled().await.unwrap_err().kind(), ErrorKind::NotAccepted);
    pool.close().await;
    Ok(())
}

async fn a_sandbox_that_died_while_it_waited_is_not_handed_out(subject: Subject) -> Outcome {
    let pool = subject.runner.pool(Spec::new(), PoolConfig::new(1)).await.unwrap();
    let descendants = || Footprint::descendants(std::process::id());
    let first = descendants()[0].to_string();
    assert!(
        std::process::Command::new("sh")
            .args(["-c", "kill -9 $0", &first])
            .status()
            .unwrap()
            .success()
    );
    eventually("the host had noticed", || descendants().is_empty()).await;
    let result = subject.run(Request::new("true")).await;
    assert!(result.success() && !is_pooled(&result));
    pool.close().await;
    Ok(())
}

async fn beyond_the_capacity_requests_queue_and_then_fail(subject: Subject) -> Outcome {
    let limited = |queued| {
        Plimsoll::builder(Tier::Process)
            .backend(subject.backend.clone())
            .capacity(1, queued)
            .build()
    };
    let (unqueued, sandbox) = (limited(0), limited(1));
    for _ in 0..5 {
        unqueued.run(Request::new("true")).await.unwrap();
    }
    let session = sandbox.session(Spec::new()).await.unwrap();
    let beyond = async {
        let error = sandbox.run(Request::new("true")).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Capacity && !error.may_have_run(), "{error}");
        session.close().await.unwrap();
    };
    // The first is polled first, and so takes the one place in the queue.
    let (queued, ()) = tokio::join!(biased; sandbox.run(Request::new("true")), beyond);
    assert!(queued.unwrap().success());

    // What appears while a request waits is hidden all the same.
    let (folder, session) = (open_folder(), sandbox.session(Spec::new()).await.unwrap());
    let secret = folder.path().join("secret");
    let waiting =
        sandbox.run(Request::new("cat").arg(&secret).read_only(folder.path()).hide(&secret));
    let appear = async {
        session.run(Command::new("true")).await.unwrap();
        fs::write(&secret, "secret").unwrap();
        session.close().await.unwrap();
    };
    assert_eq!(tokio::join!(biased; waiting, appear).0.unwrap().stdout(), b"");

    // A place is freed by a failure, a dropped run, and a session that expires while it is still held.
    sandbox.run(Request::new("no-such-program")).await.unwrap_err();
    drop(sandbox.spawn(Request::new("sleep").arg("99")).await.unwrap());
    let _held = sandbox.session(Spec::new().lifetime(Duration::from_millis(50))).await.unwrap();
    assert!(sandbox.run(Request::new("true")).await.unwrap().success());
    Ok(())
}

async fn a_pool_launches_several_at_a_time(subject: Subject) -> Outcome {
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return Err(Skip("the host has one CPU".into()));
    }
    // The first is launched alone. The second is ready only once the third has begun.
    let meet = "import os, tempfile, time\nfolder = os.environ['PYTHONPATH'] + '/begun'\ntempfile.mkdtemp(dir=folder)\n\
                for _ in range(3000):\n    if len(os.listdir(folder)) != 2: break\n    time.sleep(0.01)\n\
                else: raise TimeoutError('it was launched alone')";
    let folder = open_folder();
    fs::write(folder.path().join("meet.py"), meet).unwrap();
    fs::create_dir(folder.path().join("begun")).unwrap();
    let spec = Spec::new().writable(folder.path()).env("PYTHONPATH", folder.path());
    let pool = subject
        .runner
        .pool(spec, PoolConfig::new(3).interpreter(Language::Python, ["meet"]))
        .await
        .unwrap();
    assert_eq!(pool.ready(), 3);
    pool.close().await;
    Ok(())
}
