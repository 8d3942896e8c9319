//! The acceptance test passes on real walls, and can fail.

use std::sync::Arc;

use plimsoll::assure::{Acceptance, Report, Verifier, review_page};
use plimsoll::{ContainerSandbox, GvisorSandbox, Plimsoll, ProcessSandbox, Sandbox, Tier};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};

use crate::broken::{Broken, Flaw};
use crate::firm::Firm;
use crate::unwalled::Unwalled;

pub(crate) fn add(mut suite: Suite) -> Suite {
    for backend in Plimsoll::built_in() {
        suite = checks!(suite, backend.name(), backend; acceptance_passes_and_leaves_its_evidence);
    }
    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    let gvisor: Arc<dyn Sandbox> = Arc::new(GvisorSandbox::new());
    let flaws: [(_, _, &[_]); 11] = [
        (&container, Flaw::None, &[]),
        (&container, Flaw::Claims(Tier::Kernel), &[(3, "does not fit the kernel tier")]),
        (&gvisor, Flaw::Claims(Tier::Vm), &[(3, "does not fit the vm tier")]),
        (&container, Flaw::LeaksFiles, &[(4, "could read a file")]),
        (&container, Flaw::LeaksVariables, &[(4, "could see the caller's environment")]),
        (&process, Flaw::OpensNetwork, &[(4, "could reach a listener")]),
        (&container, Flaw::IgnoresMemory, &[(5, "Memory:")]),
        (&container, Flaw::IgnoresCpuTime, &[(5, "CPU time:")]),
        (&container, Flaw::IgnoresKills, &[(5, "Wall time: with a limit")]),
        (&container, Flaw::FeignsKills, &[(5, "went on running")]),
        (&container, Flaw::IgnoresRefusal, &[(2, "was given a sandbox"), (7, "changed")]),
    ];
    for (real, flaw, expected) in flaws {
        suite = suite.check(format!("broken::{flaw:?}"), real.clone(), move |subject| async move {
            assert_fails(
                &Firm::new(&Broken::wrap(subject.backend, flaw), "").accept().await,
                expected,
            );
            Ok(())
        });
    }
    checks!(suite, "broken", process;
        no_wall_fails_on_sight_canaries_and_limits,
        a_step_that_cannot_be_carried_out_fails,
        a_class_that_nothing_serves_is_not_accepted,
    )
}

/// The findings that failed must be these, in this order, and no others.
pub(crate) fn assert_fails(report: &Report, expected: &[(u8, &str)]) {
    let findings =
        report.steps.iter().flat_map(|step| step.findings.iter().map(move |f| (step, f)));
    let failed: Vec<_> = findings.filter(|(_, finding)| !finding.passed).collect();
    assert_eq!((failed.len(), report.passed), (expected.len(), expected.is_empty()), "{failed:#?}");
    for ((step, finding), (number, text)) in failed.iter().zip(expected) {
        assert!(
            !step.passed && step.number == *number && finding.text.contains(text),
            "{finding:?}"
        );
    }
    assert_eq!(Vec::from_iter(report.steps.iter().map(|step| step.number)), [1, 2, 3, 4, 5, 6, 7]);
}

async fn acceptance_passes_and_leaves_its_evidence(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "require_acceptance = true");
    let report = firm.accept().await;
    assert_fails(&report, &[]);
    assert_eq!(firm.output(crate::firm::sh("echo open")).await, "open\n");

    let kept = std::fs::read_dir(firm.path("evidence/acceptance")).unwrap().flatten();
    let kept = kept.filter_map(|entry| std::fs::read(entry.path()).ok());
    assert_eq!(
        Vec::from_iter(kept.map(|json| serde_json::from_slice::<Report>(&json).unwrap())),
        [report]
    );
    let canaries = firm.events("canary");
    assert!(canaries.len() == 5 + 6 && canaries.iter().all(|attempt| attempt["reached"] == false));
    assert_eq!(
        Verifier::new(subject.tier()).check_file(firm.policy.audit_log()).unwrap().refusals,
        1
    );
    Ok(())
}

async fn no_wall_fails_on_sight_canaries_and_limits(_: Subject) -> Outcome {
    let backend: Arc<dyn Sandbox> = Arc::new(Unwalled(Tier::Container));
    let firm = Firm::new(&backend, "require_acceptance = true");
    let sight = ["root is the host's", "host's processes", "network is not"].map(|text| (3, text));
    let reach = ["read a file", "change that", "environment", "read a variable", "listener"]
        .map(|t| (4, t));
    let limits = ["within its timeout", "Memory", "CPU time"].map(|text| (5, text));
    assert_fails(&firm.accept().await, &[&sight[..], &reach, &limits].concat());
    assert!(firm.events("canary").iter().all(|attempt| attempt["reached"] == true));

    let message = firm.refusal(crate::firm::sh("true")).await.to_string();
    assert!(message.contains("failed step 3"), "{message}");
    let page = review_page(&firm.policy, [backend]).await.unwrap();
    assert!(page.contains("Not verified, so nothing runs"));
    assert!(page.contains("&lt;b&gt;Broken&lt;/b&gt;") && !page.contains("<b>Broken"));
    Ok(())
}

async fn a_step_that_cannot_be_carried_out_fails(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "[audit]\nrequired = false");
    std::fs::create_dir_all(firm.policy.audit_log()).unwrap();
    let report = firm.accept().await;
    let failed = report.steps.iter().filter(|step| !step.passed).map(|step| step.number);
    assert_eq!(Vec::from_iter(failed), [2, 4, 6, 7]);
    Ok(())
}

async fn a_class_that_nothing_serves_is_not_accepted(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "controls = { private_view = 'enforced' }");
    let test = || Acceptance::new(&firm.policy, [subject.backend.clone()]);
    let outcome = test().run().await.unwrap();
    assert!(!outcome.passed && outcome.reports.is_empty() && outcome.unserved == ["work"]);
    assert!(outcome.untested[0].reason.contains("private_view"));
    assert!(test().listen_on([0, 0, 0, 0].into()).run().await.is_err());
    Ok(())
}
