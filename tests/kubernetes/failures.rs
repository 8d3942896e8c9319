//! What the cluster can do to a sandbox that runs, and what becomes of a caller's pods.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use plimsoll::{Child, ErrorKind, NoteKind, Spec, Termination};
use plimsoll_conformance::{Outcome, Suite};
use tokio::task::JoinSet;

use crate::cluster::{
    Undo, admin, gvisor, on, pinned_to, pods, runc, sh, start_waiting, try_admin, until,
};
use crate::refusals::alone;

/// With this variable, the program only opens sandboxes and waits.
pub(crate) const CALLER: &str = "LAB_CALLER";

pub(crate) fn add(suite: Suite) -> Suite {
    alone!(suite;
        brief_a_deleted_or_evicted_pod_is_a_lost_sandbox,
        a_restarted_containerd_is_no_success,
        a_restarted_api_server_loses_what_runs_and_not_what_starts,
        a_lost_node_is_noticed,
        a_killed_or_stopped_callers_pods_go_away,
        thirty_at_once_leave_no_pod,
    )
}

pub(crate) fn be_the_caller() -> ! {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let _session = on(runc()).session(Spec::new()).await.unwrap();
        // This one is never scheduled.
        tokio::spawn(async { on(runc()).run(sh("").memory(1 << 45)).await });
        std::io::Write::write_all(&mut std::io::stdout(), b"open\n").unwrap();
        std::future::pending().await
    })
}

/// The command must be lost within a deadline, for this cause, having run once and kept its output.
async fn assert_lost(child: Child, causes: &[&str]) {
    let began = Instant::now();
    let result = child.wait().await;
    assert!(began.elapsed() < Duration::from_secs(45), "{:?}", began.elapsed());
    assert_eq!((result.termination(), result.stdout()), (Termination::SandboxLost, &b"once\n"[..]));
    let note = result.notes().iter().find(|note| note.kind == NoteKind::STATE_LOST).unwrap();
    assert!(causes.iter().any(|cause| note.text.contains(cause)), "{note}");
}

async fn assert_recovers(node: &str) {
    until("no pod is left", async || pods().is_empty()).await;
    let (backend, _file) = pinned_to(node, runc());
    let sandbox = on(backend);
    until("the node serves again", async || sandbox.run(sh("")).await.is_ok()).await;
    sandbox.drain().await;
}

async fn brief_a_deleted_or_evicted_pod_is_a_lost_sandbox() -> Outcome {
    let (child, pod) = start_waiting(&on(gvisor())).await;
    admin(&format!("kubectl delete pod {pod} --wait=false"));
    assert_lost(child, &["it was deleted"]).await;

    let (child, pod) = start_waiting(&on(runc())).await;
    admin(&format!(
        r#"echo '{{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {{"name": "{pod}"}}}}' |
           kubectl create --raw /api/v1/namespaces/plimsoll/pods/{pod}/eviction -f -"#
    ));
    assert_lost(child, &["it was evicted"]).await;
    Ok(())
}

async fn a_restarted_containerd_is_no_success() -> Outcome {
    let (backend, _file) = pinned_to("one", runc());
    let (child, _) = start_waiting(&on(backend)).await;
    admin("daemon restart one-containerd");
    assert_lost(child, &["the runtime restarts", "its stream breaks"]).await;
    assert_recovers("one").await;
    Ok(())
}

async fn a_restarted_api_server_loses_what_runs_and_not_what_starts() -> Outcome {
    let sandbox = on(runc());
    let (child, _) = start_waiting(&sandbox).await;
    // The next pod waits for a node. A late label would not do: the kubelet may hear of it after the scheduler.
    let _uncordon = Undo("kubectl uncordon one two".into());
    admin("kubectl cordon one two");
    let starting = tokio::spawn(async { on(runc()).run(sh("echo once")).await });
    until("both pods are there", async || pods().len() == 2).await;
    assert!(pods().iter().any(|pod| pod["spec"]["nodeName"].is_null()));

    admin("daemon stop api");
    let error = sandbox.run(sh("")).await.unwrap_err();
    assert!(!error.may_have_run() && error.to_string().contains("cannot reach"), "{error}");
    admin("daemon resume api");
    assert_lost(child, &["API server", "its stream"]).await;
    until("it is back", async || try_admin("kubectl uncordon one two").is_ok()).await;
    assert_eq!(starting.await.unwrap().unwrap().stdout(), b"once\n");
    assert_recovers("two").await;
    Ok(())
}

async fn a_lost_node_is_noticed() -> Outcome {
    let (backend, _file) = pinned_to("two", runc());
    let sandbox = on(backend);
    let (child, _) = start_waiting(&sandbox).await;
    let idle = sandbox.session(Spec::new()).await.unwrap();
    admin("ip link set two nomaster");
    let plug_in = Undo("ip link set two master cluster".into());
    assert_lost(child, &["its node may be lost"]).await;
    until("no pod is left", async || pods().is_empty()).await;
    let error = idle.run(plimsoll::Command::new("true")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Closed && !error.may_have_run(), "{error}");
    drop(plug_in);
    assert_recovers("two").await;
    Ok(())
}

async fn a_killed_or_stopped_callers_pods_go_away() -> Outcome {
    until("no pod is left", async || pods().is_empty()).await;
    // This caller lives on, and so must its pod, for longer than a lease's term.
    let kept = on(runc()).session(Spec::new()).await.unwrap();
    let mut callers = ["KILL", "STOP"].map(|signal| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let mut caller = command.env(CALLER, "1").stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(caller.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        (caller, signal)
    });
    until("each caller has its two pods", async || pods().len() == 5).await;
    for (caller, signal) in &callers {
        admin(&format!("kill -{signal} {}", caller.id()));
    }
    until("their pods are gone", async || pods().len() == 1).await;
    for (caller, _) in &mut callers {
        caller.kill().and(caller.wait()).unwrap();
    }
    assert!(kept.run(plimsoll::Command::new("true")).await.unwrap().success());
    kept.close().await.unwrap();
    Ok(())
}

async fn thirty_at_once_leave_no_pod() -> Outcome {
    let (sandbox, mut opening) = (on(runc()), JoinSet::new());
    for number in 0..30 {
        let sandbox = sandbox.clone();
        opening.spawn(async move {
            let session = sandbox.session(Spec::new().memory(64 << 20)).await.unwrap();
            let result =
                session.run(plimsoll::Command::new("echo").arg(number.to_string())).await.unwrap();
            assert_eq!(result.stdout_text(), format!("{number}\n"));
            session
        });
    }
    let mut sessions = opening.join_all().await;
    assert_eq!(pods().len(), 30);
    // Half are closed, and half are dropped.
    for session in sessions.drain(..15) {
        session.close().await.unwrap();
    }
    assert_eq!(pods().len(), 15);
    let dropped = Instant::now();
    drop(sessions);
    until("no pod is left", async || pods().is_empty()).await;
    assert!(dropped.elapsed() < Duration::from_secs(30), "they were left to the lease");
    Ok(())
}
