//! Copies of a session.

use std::sync::Arc;

use plimsoll_core::{
    Cell, Control, Enforcement, ErrorKind, Floor, ForkOptions, Sandbox, Script, Session, Spec,
};

use super::{MIB, WAIT, line, note_kinds};
use crate::{Outcome, Skip, Subject, Suite, checks, open_folder};

pub(super) fn add(suite: Suite, label: &str, backend: &Arc<dyn Sandbox>) -> Suite {
    checks!(suite, label, backend;
        a_copy_has_the_files_and_goes_its_own_way,
        a_copy_with_memory_keeps_variables_shell_and_jobs,
        a_copy_with_files_only_says_so_and_a_floor_refuses_it,
        a_writable_grant_is_shared_only_when_asked,
    )
}

fn small() -> Spec {
    Spec::new().memory(128 * MIB)
}

async fn shell(session: &Session, script: &str) -> String {
    let result = session.shell(Script::new(script).timeout(WAIT)).await.unwrap();
    assert!(result.success(), "{script}: {result:?}");
    result.stdout_text().into_owned()
}

async fn value(session: &Session, code: &str) -> String {
    let evaluation = session.eval(Cell::python(code).timeout(WAIT)).await.unwrap();
    evaluation.value.clone().unwrap_or_else(|| panic!("{code}: {evaluation:?}"))
}

async fn a_copy_has_the_files_and_goes_its_own_way(subject: Subject) -> Outcome {
    subject.needs(Control::FORKS)?;
    let make = "mkdir -p d/closed; echo one > d/a; ln d/a hard; ln -s d/ soft; mkfifo pipe; echo x > d/closed/x; \
                touch -d @1000000000.5 d/a; chmod 0 d/closed/x d/closed; echo h > ~/h; echo t > $TMPDIR/t";
    let look =
        "stat -c '%N %F %a' d d/closed hard soft pipe; stat -c '%h %y' d/a; cat ~/h $TMPDIR/t d/a";
    let on_disk = subject.needs(Control::SCRATCH_ON_DISK).ok().map(|()| small().scratch_on_disk());
    for spec in [small()].into_iter().chain(on_disk) {
        let original = subject.session(spec).await;
        shell(&original, make).await;
        let before = shell(&original, look).await;
        let copy = original.fork().await.unwrap();
        assert_eq!(shell(&copy, look).await, before);
        assert_eq!(
            shell(
                &copy,
                "chmod 700 d/closed d/closed/x; cat d/closed/x; echo copy > d/a; cat hard"
            )
            .await,
            "x\ncopy\n"
        );
        assert_eq!(shell(&original, look).await, before);

        original.close().await.unwrap();
        let grandchild = copy.fork().await.unwrap();
        let result = grandchild.run(line("cat d/a")).await.unwrap();
        assert_eq!((result.stdout(), result.tier()), (&b"copy\n"[..], subject.tier()));
        assert!(result.evidence()["launch"].starts_with("forked"), "{result:?}");
    }
    Ok(())
}

async fn a_copy_with_memory_keeps_variables_shell_and_jobs(subject: Subject) -> Outcome {
    subject.needs(Control::MEMORY_FORKS)?;
    let original = subject.session(small()).await;
    value(&original, "import os, time; n = [6]; 0").await;
    shell(&original, "mkdir here; cd here; kept=yes").await;
    let counter =
        line("n=0; while read step; do n=$((n + step)); echo at $n.; done").keep_stdin_open();
    let job = original.background(counter).await.unwrap();
    job.write("1\n").await.unwrap();
    job.wait_for_output("at 1", WAIT).await.unwrap();
    original.run(line("(sleep 600 & echo $! > daemon) > /dev/null").keep_daemons()).await.unwrap();
    let mut child =
        original.spawn(line("echo $$ > child; echo up; exec cat").timeout(WAIT * 4)).await.unwrap();
    child.read().await.unwrap();

    let with_memory =
        ForkOptions::new().floor(Floor::from(subject.tier()).enforced(Control::MEMORY_FORKS));
    let (one, other) = tokio::join!(original.fork_with(with_memory), original.fork());
    let (one, other, mut random) = (one.unwrap(), other.unwrap(), Vec::new());
    for (step, session) in [(10, &one), (20, &other), (30, &original)] {
        random.push(value(session, "os.urandom(16)").await);
        assert_eq!(value(session, &format!("n.append({step}); n")).await, format!("[6, {step}]"));
        assert_eq!(
            shell(
                session,
                &format!(
                    "kept=${{kept}}{step}; kill -0 $(cat ../daemon) && echo ${{PWD##*/}} $kept"
                )
            )
            .await,
            format!("here yes{step}\n")
        );
        let forked = session.forked_job(job.id());
        let own = forked.as_ref().unwrap_or(&job);
        own.write(format!("{step}\n")).await.unwrap();
        assert_eq!(
            own.wait_for_output(r"at \d+\.", WAIT).await.unwrap(),
            format!("at {}.", step + 1)
        );
        let lag = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
            - value(session, "time.time()").await.parse::<f64>().unwrap();
        assert!(lag < 3.0, "its clock is {lag} s behind");
    }
    assert!(random[0] != random[1] && random[0] != random[2] && random[1] != random[2]);
    // Nobody holds the copy of a child, so that has ended.
    shell(&one, "while kill -0 $(cat ../child) 2> /dev/null; do sleep 0.05; done").await;
    assert!(child.wait().await.success());
    Ok(())
}

async fn a_copy_with_files_only_says_so_and_a_floor_refuses_it(subject: Subject) -> Outcome {
    subject.needs(Control::FORKS)?;
    if subject.declared.controls().get(&Control::MEMORY_FORKS) != Enforcement::Absent {
        return Err(Skip("its copies have memory".into()));
    }
    let original = subject.session(small()).await;
    value(&original, "n = 6; 0").await;
    let evaluation =
        original.fork().await.unwrap().eval(Cell::python("'n' in dir()")).await.unwrap();
    assert_eq!(
        (evaluation.value.as_deref(), note_kinds(&evaluation.result)),
        (Some("False"), vec!["files_only"])
    );
    let with_memory =
        ForkOptions::new().floor(Floor::from(subject.tier()).enforced(Control::MEMORY_FORKS));
    let refusal = original.fork_with(with_memory).await.unwrap_err();
    assert_eq!((refusal.kind(), refusal.may_have_run()), (ErrorKind::FloorNotMet, false));
    assert_eq!(value(&original, "n").await, "6");
    Ok(())
}

async fn a_writable_grant_is_shared_only_when_asked(subject: Subject) -> Outcome {
    subject.needs(Control::FORKS)?;
    subject.needs(Control::WRITABLE_GRANTS)?;
    let folder = open_folder();
    let original = subject.session(small().writable(folder.path()).cwd(folder.path())).await;
    shell(&original, "echo first > first").await;
    let refusal = original.fork().await.unwrap_err();
    assert!(
        refusal.to_string().contains("--share-writable") && !refusal.may_have_run(),
        "{refusal}"
    );
    let copy = original.fork_with(ForkOptions::new().share_writable()).await.unwrap();
    shell(&copy, "cat first > second").await;
    assert_eq!(std::fs::read(folder.path().join("second")).unwrap(), b"first\n");
    Ok(())
}
