//! Below the floor, nothing runs.
#![allow(clippy::unwrap_used, reason = "a check fails by panicking")]

use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use plimsoll::backend::{Admitted, Instance, async_trait};
use plimsoll::{
    Boundary, Control, Enforcement, Error, ErrorKind, ExecutionResult, Floor, Observer, Plimsoll,
    ProcessSandbox, Refusal, Request, Result, Sandbox, Tier,
};
use plimsoll_conformance::{Outcome, Subject, Suite, checks, open_folder};
use tempfile::TempDir;

fn main() -> ExitCode {
    let backend: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    checks!(Suite::new(), "floor", backend;
        a_backend_below_the_floor_runs_nothing,
        a_request_raises_the_floor_and_never_lowers_it,
        a_backend_that_declares_a_tier_it_does_not_show_is_refused,
        a_backend_that_declares_a_control_it_does_not_show_is_refused,
        a_kernel_without_landlock_is_refused,
        a_refusal_lists_each_backend_and_the_next_one_may_serve,
        what_may_have_run_is_not_tried_elsewhere,
        observers_hear_of_results_and_refusals,
    )
    .run()
}

/// A request that leaves a file on the host if it runs at all.
struct Tripwire(TempDir);

impl Tripwire {
    fn new() -> Tripwire {
        Tripwire(open_folder())
    }

    fn request(&self) -> Request {
        Request::new("touch").arg(self.0.path().join("ran")).writable(self.0.path())
    }

    fn tripped(&self) -> bool {
        self.0.path().join("ran").exists()
    }

    async fn refusal(&self, sandbox: &Plimsoll, floor: impl Into<Floor>) -> Error {
        let error = sandbox.run(self.request().floor(floor)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::FloorNotMet, "{error}");
        assert!(!error.may_have_run() && !self.tripped());
        error
    }
}

/// A third party's backend, which raises a real process wall and says that it is more.
struct Boastful {
    tier: Tier,
    fails_late: bool,
}

#[async_trait]
impl Sandbox for Boastful {
    fn name(&self) -> &str {
        "boastful"
    }

    fn tier(&self) -> Tier {
        self.tier
    }

    async fn declare(&self) -> Result<Boundary> {
        let controls = [Control::WRITABLE_GRANTS, Control::MEMORY];
        Ok(Boundary::new(self.tier, "1.0").with_controls(controls, Enforcement::Enforced))
    }

    async fn open(&self, admitted: Admitted) -> Result<Box<dyn Instance>> {
        if self.fails_late {
            return Err(Error::new(ErrorKind::Unavailable, "the connection dropped"));
        }
        ProcessSandbox::new().without_cgroups().open(admitted).await
    }
}

fn only(floor: Tier, backend: impl Sandbox + 'static) -> Plimsoll {
    Plimsoll::builder(floor).backend(backend).build()
}

async fn a_backend_below_the_floor_runs_nothing(subject: Subject) -> Outcome {
    let wire = Tripwire::new();
    for floor in [Tier::Container, Tier::Kernel, Tier::Vm] {
        wire.refusal(&only(floor, subject.backend.clone()), floor).await;
    }
    only(Tier::Process, subject.backend).run(wire.request()).await.unwrap();
    assert!(wire.tripped());
    Ok(())
}

async fn a_request_raises_the_floor_and_never_lowers_it(subject: Subject) -> Outcome {
    let wire = Tripwire::new();
    wire.refusal(&only(Tier::Process, subject.backend.clone()), Tier::Container).await;
    wire.refusal(&only(Tier::Container, subject.backend), Tier::Process).await;
    Ok(())
}

async fn a_backend_that_declares_a_tier_it_does_not_show_is_refused(_: Subject) -> Outcome {
    let wire = Tripwire::new();
    let sandbox = only(Tier::Process, Boastful { tier: Tier::Kernel, fails_late: false });
    // Also where what it shows would do: a backend that is wrong about its wall is broken.
    for floor in [Tier::Kernel, Tier::Process] {
        let message = wire.refusal(&sandbox, floor).await.to_string();
        assert!(message.contains("declares the kernel tier but shows only process"), "{message}");
    }
    Ok(())
}

async fn a_backend_that_declares_a_control_it_does_not_show_is_refused(_: Subject) -> Outcome {
    let wire = Tripwire::new();
    let sandbox = only(Tier::Process, Boastful { tier: Tier::Process, fails_late: false });
    let hard = Floor::from(Tier::Process).enforced(Control::MEMORY);
    let message = wire.refusal(&sandbox, hard.clone()).await.to_string();
    assert!(message.contains("at launch, the floor needs memory to be enforced"), "{message}");

    let result = sandbox.run(wire.request()).await.unwrap();
    assert!(wire.tripped() && result.require(hard).is_err());
    Ok(())
}

async fn a_kernel_without_landlock_is_refused(_: Subject) -> Outcome {
    let sandbox = only(Tier::Process, ProcessSandbox::new().landlock_cap(0));
    assert!(
        Tripwire::new().refusal(&sandbox, Tier::Process).await.to_string().contains("Landlock")
    );
    Ok(())
}

async fn a_refusal_lists_each_backend_and_the_next_one_may_serve(subject: Subject) -> Outcome {
    let wire = Tripwire::new();
    let boastful = Boastful { tier: Tier::Vm, fails_late: false };
    let sandbox =
        Plimsoll::builder(Tier::Process).backend(boastful).backend(subject.backend).build();
    let refusal = wire.refusal(&sandbox, Tier::Container).await;
    let passed: Vec<_> = refusal.passed_over().iter().map(|passed| &passed.backend).collect();
    assert_eq!(passed, ["boastful", "process"]);
    assert_eq!(sandbox.run(wire.request()).await.unwrap().backend(), "process");
    Ok(())
}

async fn what_may_have_run_is_not_tried_elsewhere(subject: Subject) -> Outcome {
    let wire = Tripwire::new();
    let flaky = Boastful { tier: Tier::Process, fails_late: true };
    let sandbox = Plimsoll::builder(Tier::Process).backend(flaky).backend(subject.backend).build();
    assert!(sandbox.run(wire.request()).await.unwrap_err().may_have_run());
    assert!(!wire.tripped());
    Ok(())
}

async fn observers_hear_of_results_and_refusals(subject: Subject) -> Outcome {
    #[derive(Default)]
    struct Log(Mutex<Vec<String>>);
    impl Observer for Log {
        fn finished(&self, result: &ExecutionResult) {
            self.0.lock().unwrap().push(result.termination().to_string());
        }
        fn refused(&self, refusal: &Refusal<'_>) {
            self.0.lock().unwrap().push(format!("refused at {}", refusal.floor.tier()));
        }
    }
    let log = Arc::new(Log::default());
    let sandbox =
        Plimsoll::builder(Tier::Process).backend(subject.backend).observer(log.clone()).build();
    sandbox.run(Request::new("false")).await.unwrap();
    sandbox.run(Request::new("true").floor(Tier::Vm)).await.unwrap_err();
    drop(sandbox.spawn(Request::new("cat")).await.unwrap());
    assert_eq!(*log.0.lock().unwrap(), ["exited with status 1", "refused at vm", "cancelled"]);
    Ok(())
}
