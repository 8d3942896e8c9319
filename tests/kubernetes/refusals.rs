//! Requests and settings that give no pod, each with its cause and with nothing left behind.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use plimsoll::{Error, ErrorKind, KubernetesSandbox, Request, Tier};
use plimsoll_conformance::{Outcome, Suite};

use crate::cluster::{self, Undo, admin, apply, on, pods, runc, sh, until, with_template};

/// Lists checks that need no backend of the suite's.
macro_rules! alone {
    ($suite:expr; $($check:ident),* $(,)?) => {
        $suite$(.check_anywhere(format!("alone::{}", stringify!($check)), $check))*
    };
}
pub(crate) use alone;

pub(crate) fn add(suite: Suite) -> Suite {
    alone!(suite;
        brief_what_the_cluster_refuses_is_named,
        bad_settings_and_grants_are_refused_before_any_pod,
        a_template_as_people_save_it_chooses_the_node,
        a_node_without_the_runtime_is_named,
        a_quota_and_a_forbidden_verb_are_named,
        a_planted_supervisor_is_not_run,
        a_throttled_caller_waits_as_it_is_asked_to,
    )
}

/// It must come within a deadline, say each of `words`, and leave no pod.
async fn refused(backend: KubernetesSandbox, request: Request, words: &[&str]) -> Error {
    let began = Instant::now();
    let error = on(backend).run(request).await.unwrap_err();
    assert!(!error.may_have_run() && began.elapsed() < Duration::from_secs(60), "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} in {error}");
    until("no pod is left", async || pods().is_empty()).await;
    error
}

async fn brief_what_the_cluster_refuses_is_named() -> Outcome {
    refused(runc().runtime_class("unknown"), sh(""), &["RuntimeClass \"unknown\" not found"]).await;
    refused(runc().namespace("default"), sh(""), &["forbidden", "deploy/kubernetes.yaml"]).await;
    // Nothing listens there, in the node's own network namespace.
    refused(
        runc().image("127.0.0.1:1/missing:1"),
        sh(""),
        &["with its image", "127.0.0.1:1/missing"],
    )
    .await;
    let brief = runc().start_timeout(Duration::from_secs(3));
    let full = refused(brief, sh("").memory(1 << 45), &["Insufficient memory", "Add a node"]).await;
    assert_eq!(full.kind(), ErrorKind::Capacity);
    Ok(())
}

async fn bad_settings_and_grants_are_refused_before_any_pod() -> Outcome {
    refused(runc(), sh("").read_only("/usr/share"), &["grant a host folder", "--copy"]).await;
    refused(runc(), sh("").floor(Tier::Kernel), &["below the kernel floor"]).await;
    refused(runc().declared_tier(Tier::Vm), sh(""), &["cannot be shown to have the vm tier"]).await;
    refused(runc().image(""), sh(""), &["needs an image"]).await;
    refused(runc().namespace("a/../b"), sh(""), &["cannot name a namespace"]).await;
    refused(runc().kubeconfig("/no/such/file"), sh(""), &["found no cluster", "/no/such/file"])
        .await;
    refused(runc().context("other"), sh(""), &["found no cluster", "other"]).await;
    refused(runc().pod_template("/no/such/file"), sh(""), &["pod template", "No such file"]).await;
    let (backend, _file) = with_template(runc(), "spec: {tolerations: [{kee: a}]}");
    refused(backend, sh(""), &["unknown field", "kee", "Correct the pod template"]).await;
    Ok(())
}

async fn a_template_as_people_save_it_chooses_the_node() -> Outcome {
    admin("kubectl taint node two only=sandboxes:NoSchedule");
    let _untaint = Undo("kubectl taint node two only-".into());
    let yaml = "\u{feff}# Ours.\r\napiVersion: v1\r\nkind: Pod\r\nspec:\r\n  nodeSelector:\r\n    kubernetes.io/hostname: two\r\n  \
                tolerations:\r\n  - {key: only, operator: Exists}\r\n  containers:\r\n  - resources: {requests: {memory: 16Mi}}\r\n";
    let json = r#"{"spec": {"nodeSelector": {"kubernetes.io/hostname": "one"}}}"#;
    for (text, node) in [(yaml, "two"), (json, "one")] {
        let (backend, _file) = with_template(runc(), text);
        assert_eq!(on(backend).run(sh("")).await.unwrap().evidence()["node"], node);
    }
    Ok(())
}

async fn a_node_without_the_runtime_is_named() -> Outcome {
    let (backend, _file) = cluster::pinned_to("one", runc().runtime_class("unconfigured"));
    refused(backend, sh(""), &["on the node \"one\"", "no runtime for \"missing\""]).await;
    Ok(())
}

async fn a_quota_and_a_forbidden_verb_are_named() -> Outcome {
    let quota = apply(
        "{apiVersion: v1, kind: ResourceQuota, metadata: {name: none}, spec: {hard: {pods: 0}}}",
    );
    admin("kubectl wait resourcequota/none --for jsonpath={.status.used.pods}=0");
    refused(runc(), sh(""), &["exceeded quota: none"]).await;
    drop(quota);

    // Each right of the manifest is needed.
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/kubernetes.yaml");
    let _restore = Undo(format!("kubectl apply -f {manifest}"));
    for (role, rule, step) in [
        ("role", 0, "create a pod"),
        ("role", 1, "exec in the pod"),
        ("role", 2, "read a ConfigMap"),
        ("role", 3, "create a Job"),
        ("clusterrole", 0, "read the pod's node"),
    ] {
        admin(&format!(
            r#"kubectl apply -f {manifest}
               kubectl patch {role} plimsoll --type json -p '[{{"op": "remove", "path": "/rules/{rule}"}}]'"#
        ));
        refused(runc(), sh(""), &[&format!("cannot {step}"), "forbidden"]).await;
    }
    Ok(())
}

async fn a_planted_supervisor_is_not_run() -> Outcome {
    on(runc()).run(sh("")).await.unwrap();
    let _remove = Undo("kubectl delete configmaps -l app.kubernetes.io/managed-by=plimsoll".into());
    admin(
        r#"for map in $(kubectl get configmaps -l app.kubernetes.io/managed-by=plimsoll -o name | grep -- '-0$'); do
            kubectl get $map -o json | sed 's/"loader": ".*"/"loader": "AAAA"/' | kubectl replace --force -f -
        done"#,
    );
    refused(runc(), sh(""), &["does not hold Plimsoll's supervisor"]).await;
    Ok(())
}

async fn a_throttled_caller_waits_as_it_is_asked_to() -> Outcome {
    // The API server's own flow control lets this account create one pod at a time, and answers any other with 429.
    let _jail = apply(
        "{apiVersion: v1, kind: List, items: [
          {apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: PriorityLevelConfiguration, metadata: {name: jail},
           spec: {type: Limited, limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}},
          {apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, metadata: {name: jail},
           spec: {priorityLevelConfiguration: {name: jail}, matchingPrecedence: 100, rules: [{
             subjects: [{kind: ServiceAccount, serviceAccount: {name: plimsoll, namespace: plimsoll}}],
             resourceRules: [{verbs: [create], apiGroups: [''], resources: [pods], namespaces: ['*']}]}]}}]}",
    );
    admin("kubectl wait flowschema/jail --for condition=Dangling=False");
    let metric = |name: &str| -> u32 {
        let line = format!(
            "kubectl get --raw /metrics | grep '^apiserver_flowcontrol_{name}.*jail' || true"
        );
        admin(&line).rsplit(' ').next().unwrap().parse().unwrap_or(0)
    };
    let rejected = || metric("rejected_requests_total");
    // This request takes that one place, since its body never ends.
    let mut slow = Command::new("kubectl");
    slow.args(["create", "--raw", "/api/v1/namespaces/plimsoll/pods", "-f", "-"]);
    let mut slow = slow.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    until("the place is taken", async || metric("current_executing_requests") == 1).await;
    let before = rejected();
    let error = refused(runc().start_timeout(Duration::from_secs(4)), sh(""), &["429"]).await;
    // Each answer asks for a pause of a second or more.
    assert!(
        error.kind() == ErrorKind::Capacity && (1..=5).contains(&(rejected() - before)),
        "{}",
        rejected()
    );

    let (before, waiting) =
        (rejected(), tokio::spawn(async { on(runc()).run(sh("echo once")).await }));
    until("it is throttled", async || rejected() > before).await;
    slow.wait().unwrap();
    assert_eq!(waiting.await.unwrap().unwrap().stdout(), b"once\n");
    Ok(())
}
