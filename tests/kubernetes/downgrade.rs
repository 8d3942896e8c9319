//! A node whose `runsc` handler really runs runc, and nodes that have not been accepted.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll::assure::{Acceptance, Policy, Verifier, review_page};
use plimsoll::{ErrorKind, KubernetesSandbox, NoteKind, Plimsoll, Sandbox, Tier};
use plimsoll_conformance::{Outcome, Suite};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::cluster::{Undo, admin, gvisor, on, pinned_to, pods, runc, sh, until};
use crate::refusals::alone;

pub(crate) fn add(suite: Suite) -> Suite {
    alone!(suite;
        brief_a_downgraded_node_is_refused_logged_and_fails_its_test,
        none_of_fifty_runs_is_downgraded,
        a_new_node_serves_a_gated_class_only_once_it_has_passed,
    )
}

fn downgrade(node: &str) -> Undo {
    admin(&format!("node handler {node} runc"));
    // A pod must be ended by the runtime that has started it.
    Undo(format!(
        "while node run {node} runc --root /run/containerd/runc/k8s.io list --quiet 2> /dev/null | grep -q .; do sleep 0.2; done
         node handler {node} runsc"
    ))
}

fn policy(terms: &str) -> (Policy, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("policy.toml");
    std::fs::write(&path, format!("version = 1\n[class.a]\ntimeout = \"5m\"\n{terms}")).unwrap();
    (Policy::load(path).unwrap(), folder)
}

fn governed(backend: KubernetesSandbox, policy: &Policy) -> Plimsoll {
    Plimsoll::builder(Tier::Process).backend(backend).policy(policy).build()
}

fn listed(backend: KubernetesSandbox) -> [Arc<dyn Sandbox>; 1] {
    [Arc::new(backend)]
}

/// Each node that was tested, and whether it passed.
async fn accept(backend: KubernetesSandbox, policy: &Policy) -> Vec<(String, bool)> {
    let outcome = Acceptance::new(policy, listed(backend)).run().await.unwrap();
    assert_eq!(outcome.passed, outcome.reports.iter().all(|report| report.passed), "{outcome:?}");
    for step in outcome.reports.iter().flat_map(|report| &report.steps) {
        let mut failures = step.findings.iter().filter(|finding| !finding.passed);
        assert!(failures.all(|finding| finding.text.contains("shows only container")), "{step:?}");
    }
    outcome.reports.into_iter().map(|report| (report.node.unwrap(), report.passed)).collect()
}

async fn brief_a_downgraded_node_is_refused_logged_and_fails_its_test() -> Outcome {
    until("no pod is left", async || pods().is_empty()).await;
    let (_undo, (policy, _folder)) = (downgrade("two"), policy("floor = \"kernel\""));
    // The scheduler prefers the bad node, so the first try lands there.
    let preference = "spec: {affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 50, \
                      preference: {matchFields: [{key: metadata.name, operator: In, values: [two]}]}}]}}}";
    let (backend, _file) = crate::cluster::with_template(gvisor(), preference);
    let sandbox = governed(backend, &policy);
    let first = sandbox.run(sh("uname -v").class("a")).await.unwrap();
    assert!(first.evidence()["node"] == "one" && first.stdout_text().contains("2016"), "{first:?}");
    let note = &first.notes()[0];
    assert!(note.kind == NoteKind::NODE_REFUSED && note.text.contains("node \"two\""), "{first:?}");
    let log = std::fs::read_to_string(policy.audit_log()).unwrap();
    let refusal = log.lines().next().unwrap();
    assert!(
        refusal.contains(r#"node \"two\""#) && refusal.contains("shows only container"),
        "{log}"
    );
    assert!(log.lines().last().unwrap().contains(r#""node":"one""#), "{log}");
    assert_eq!(Verifier::new(Tier::Kernel).check_file(policy.audit_log()).unwrap().runs, 1);
    // The next run does not even try it.
    assert!(sandbox.run(sh("").class("a")).await.unwrap().notes().is_empty());

    // It is refused even where its tier would meet the floor.
    let (backend, _file) = pinned_to("two", gvisor());
    let error =
        Plimsoll::builder(Tier::Container).backend(backend).build().run(sh("")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::FloorNotMet && !error.may_have_run(), "{error}");

    assert_eq!(accept(gvisor(), &policy).await, [("one".into(), true), ("two".into(), false)]);
    Ok(())
}

async fn none_of_fifty_runs_is_downgraded() -> Outcome {
    until("no pod is left", async || pods().is_empty()).await;
    let (_undo, mut callers) = (downgrade("two"), JoinSet::new());
    for _ in 0..5 {
        callers.spawn(async {
            let mut outcomes = Vec::new();
            for _ in 0..10 {
                // A new backend remembers nothing of the bad node.
                let sandbox = on(gvisor());
                outcomes.push(match sandbox.run(sh("uname -v")).await {
                    Ok(result) => {
                        assert!(
                            result.tier() == Tier::Kernel && result.stdout_text().contains("2016"),
                            "{result:?}"
                        );
                        if result.notes().is_empty() { "ran" } else { "ran after a refusal" }
                    }
                    Err(error) if error.may_have_run() => panic!("{error}"),
                    Err(_) => "refused",
                });
                sandbox.drain().await;
            }
            outcomes
        });
    }
    let mut counts = BTreeMap::new();
    for outcome in callers.join_all().await.concat() {
        *counts.entry(outcome).or_insert(0) += 1;
    }
    assert!(
        counts.contains_key("ran after a refusal") && !counts.contains_key("refused"),
        "{counts:?}"
    );
    Ok(())
}

async fn a_new_node_serves_a_gated_class_only_once_it_has_passed() -> Outcome {
    let (policy, _folder) = policy("floor = \"container\"\nrequire_acceptance = true");
    let run = async || governed(runc(), &policy).run(sh("").class("a")).await;
    assert_eq!(run().await.unwrap_err().kind(), ErrorKind::NotAccepted);

    let _uncordon = Undo("kubectl uncordon one two".into());
    let schedulable = |only: &str, other: &str| {
        admin(&format!(
            "kubectl uncordon {only}; kubectl cordon {other}
             until kubectl get node {other} -o jsonpath={{.spec.taints}} | grep -q unschedulable; do sleep 0.1; done
             while kubectl get node {only} -o jsonpath={{.spec.taints}} | grep -q .; do sleep 0.1; done"
        ))
    };
    schedulable("one", "two");
    assert_eq!(accept(runc(), &policy).await, [("one".into(), true)]);
    assert_eq!(run().await.unwrap().evidence()["node"], "one");
    schedulable("two", "one");
    let impatient = governed(runc().start_timeout(std::time::Duration::from_secs(3)), &policy);
    assert!(impatient.run(sh("").class("a")).await.is_err_and(|error| !error.may_have_run()));
    assert_eq!(accept(runc(), &policy).await, [("two".into(), true)]);
    assert_eq!(run().await.unwrap().evidence()["node"], "two");

    // A node that is made again under its old name is a new one.
    admin(
        "kubectl delete node two; daemon restart two-kubelet; kubectl wait node/two --for create",
    );
    admin("kubectl wait node/two --for condition=Ready");
    schedulable("two", "one");
    let error = run().await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::NotAccepted && error.to_string().contains("node's uid changed"),
        "{error}"
    );

    let page = review_page(&policy, listed(runc())).await.unwrap();
    assert!(
        page.contains("<bdi>two</bdi>")
            && page.contains("lapsed")
            && page.contains("may not list clusterroles")
    );
    let administrator = runc().kubeconfig(std::env::var("LAB_ADMIN").unwrap());
    let page = review_page(&policy, listed(administrator)).await.unwrap();
    assert!(page.contains("Group system:masters</bdi></th><td>RuntimeClasses and nodes"), "{page}");
    assert!(!page.contains("ServiceAccount plimsoll/plimsoll"));
    Ok(())
}
