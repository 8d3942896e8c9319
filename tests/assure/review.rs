//! Labels, and what the reviewer's page says of real use.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use plimsoll::assure::Review;
use plimsoll::{
    Command, ContainerSandbox, Danger, ErrorKind, ExecutionResult, PoolConfig, PortMapping,
    ProcessSandbox, Sandbox, Spec,
};
use plimsoll_conformance::{Outcome, Subject, Suite, checks};

use crate::firm::{Firm, sh};

pub(crate) fn add(suite: Suite) -> Suite {
    let container: Arc<dyn Sandbox> = Arc::new(ContainerSandbox::new());
    checks!(suite, "review", container;
        use_is_counted_apart_from_the_test,
        a_period_and_a_damaged_log_bound_the_figures,
        the_headline_promises_only_what_the_policy_requires,
        a_label_is_on_record_also_from_a_pool_and_a_fork,
        a_bad_label_is_refused_and_not_logged,
    )
}

fn review(firm: &Firm, subject: &Subject) -> Review {
    Review::new(&firm.policy, [subject.backend.clone()])
}

/// What a reader sees, with a space for each tag.
async fn text(review: Review) -> String {
    let page = review.page().await.unwrap();
    let pieces = page.split('<').filter_map(|piece| Some(piece.split_once('>')?.1));
    Vec::from_iter(pieces.flat_map(str::split_whitespace)).join(" ")
}

fn assert_says(text: &str, expected: &[&str]) {
    for words in expected {
        assert!(text.contains(words), "{words:?} is not in {text}");
    }
}

async fn use_is_counted_apart_from_the_test(subject: Subject) -> Outcome {
    let terms = "allow_hosts = ['a.invalid']\npublish = [3000]\nro = ['/usr/share']";
    let firm = Firm::new(&subject.backend, terms);
    firm.accept().await;
    let tested = firm.events("start").len();
    assert!(tested > 1 && firm.events("start").iter().all(|line| line["test"] == true));

    let fetch = "import urllib.request as u; u.urlopen('http://b.invalid')";
    let request =
        sh(&format!("python3 -c \"{fetch}\"")).publish(PortMapping::new(3000).host_port(0));
    firm.output(request.label("user", "<ada>")).await;
    firm.output(sh("sleep 9").timeout(Duration::from_millis(50))).await;
    firm.refusal(sh("").danger(Danger::HOST_TMP)).await;
    firm.sandbox.run(sh("").class("wrok")).await.unwrap_err();
    assert_says(
        &text(review(&firm, &subject)).await,
        &[
            &format!(
                "has 2 runs and 2 refusals . That leaves out {tested} runs of the acceptance test."
            ),
            "by wall 2 container (2) Refusals 1 not_allowed (1) Limits reached 1 wall_time (1)",
            "denied 1 b.invalid:80 (1) Dangers in use 0 Ports published 1 3000 on 127.0.0.1 (1)",
            "by label user=&lt;ada&gt; (1) Requests that named no class",
            "Ports work reads /usr/share reaches a.invalid publishes port 3000",
        ],
    );

    let process: Arc<dyn Sandbox> = Arc::new(ProcessSandbox::new());
    let lax = Firm::new(&process, "dangers = ['host-shm']");
    lax.output(sh("")).await;
    assert_says(
        &text(Review::new(&lax.policy, [process])).await,
        &["host-shm (1)", "work danger host-shm None None"],
    );
    Ok(())
}

async fn a_period_and_a_damaged_log_bound_the_figures(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "");
    firm.output(sh("")).await;
    // The log's times are in whole microseconds.
    tokio::time::sleep(Duration::from_millis(1)).await;
    let between = SystemTime::now();
    tokio::time::sleep(Duration::from_millis(1)).await;
    firm.refusal(sh("").danger(Danger::HOST_TMP)).await;
    assert_says(&text(review(&firm, &subject).until(between)).await, &["1 run and 0 refusals ."]);
    assert_says(&text(review(&firm, &subject).since(between)).await, &["0 runs and 1 refusal ."]);
    let empty = review(&firm, &subject).since(between).until(between).page().await;
    assert_eq!(empty.unwrap_err().kind(), ErrorKind::InvalidRequest);

    firm.edit("class.work", "class.other");
    assert_says(
        &text(review(&firm, &subject)).await,
        &["work no longer in the policy", "Not used: other"],
    );
    std::fs::write(firm.policy.audit_log(), firm.log().replace("not_allowed", "unavailable"))
        .unwrap();
    let damaged = text(review(&firm, &subject)).await;
    assert!(damaged.contains("No figures are given") && !damaged.contains("by wall"), "{damaged}");
    Ok(())
}

async fn the_headline_promises_only_what_the_policy_requires(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "require_acceptance = false");
    firm.accept().await;
    let open = text(review(&firm, &subject)).await;
    assert!(open.contains("It requires no test") && !open.contains("can only run"), "{open}");
    firm.edit("= false", "= true\nmemory = '1GiB'\n[class.other]\nfloor = 'process'");
    let expected = [
        "1 of 2 kinds of work can only run",
        "stops 1 kind from",
        "For 1 kind , the policy requires no test",
    ];
    assert_says(&text(review(&firm, &subject)).await, &expected);
    Ok(())
}

async fn a_label_is_on_record_also_from_a_pool_and_a_fork(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "forks = true");
    let spec = |user| Spec::new().class("work").label("user", user);
    let pool = firm.sandbox.pool(spec("pool"), PoolConfig::new(1)).await.unwrap();
    let session = firm.sandbox.session(spec("ada")).await.unwrap();
    let first = session.run(Command::new("env")).await.unwrap();
    assert!(
        first.evidence()["launch"].contains("pool") && !first.stdout_text().contains("ada"),
        "{first:?}"
    );
    let second = session.fork().await.unwrap().run(Command::new("true")).await.unwrap();
    let stored: ExecutionResult = serde_json::from_value(serde_json::json!(second)).unwrap();
    assert_eq!([&first.labels()["user"], &stored.labels()["user"]], ["ada", "ada"]);
    pool.close().await;
    firm.refusal(sh("").danger(Danger::HOST_TMP).label("user", "ada")).await;
    let lines = ["start", "run", "refusal"].map(|event| firm.events(event)).concat();
    assert!(
        lines.len() == 5 && lines.iter().all(|line| line["labels"]["user"] == "ada"),
        "{lines:?}"
    );
    Ok(())
}

async fn a_bad_label_is_refused_and_not_logged(subject: Subject) -> Outcome {
    let firm = Firm::new(&subject.backend, "");
    let many = |count| {
        (0..count).fold(sh(""), |all, number| all.label(format!("{number:063}"), "é".repeat(128)))
    };
    firm.output(many(32)).await;
    let bad = [("", "a"), ("a b", "a"), ("a", "one\ntwo"), ("a", &"x".repeat(1 << 20))];
    for request in bad.map(|(name, value)| sh("").label(name, value)).into_iter().chain([many(33)])
    {
        let error = firm.refusal(request).await;
        assert!(
            error.kind() == ErrorKind::InvalidRequest && error.to_string().contains("label"),
            "{error}"
        );
    }
    let refusals = firm.events("refusal");
    assert!(refusals.len() == 5 && refusals.iter().all(|line| line["labels"].is_null()));
    Ok(())
}
