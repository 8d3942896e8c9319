//! The page itself. Everything that is put into it is escaped, and it may load and run nothing.

use std::time::SystemTime;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use plimsoll_core::internal::Administrator;
use plimsoll_core::internal::units::Time;
use plimsoll_core::{Result, Tier};

use super::access::{AccessSurvey, EVERYONE};
use super::status::{BackendStatus, ClassStatus, State};
use super::usage::Usage;
use super::words::{count, minute};
use super::{Period, accounts, chart, cluster, log};
use crate::fingerprint::label;
use crate::policy::{Policy, PolicySnapshot};
use crate::report::Report;

const WALLS: [(Tier, &str); 4] = [
    (Tier::Vm, "The code runs in a small virtual computer of its own."),
    (
        Tier::Kernel,
        "A stand-in for the operating system answers the code, and shields the real one.",
    ),
    (
        Tier::Container,
        "The code has a private view of the machine, and shares its operating system.",
    ),
    (Tier::Process, "The code is an ordinary program that is denied other files and the network."),
];

const NOT_ESTABLISHED: [&str; 7] = [
    "That the wall has no flaw. The test tries a few harmless things. It is not a penetration test, and \
     knows nothing of faults in the operating system, the runtime or the processor.",
    "That the machine is honest. The results are evidence gathered on it, not proof from its hardware. \
     Any account listed above could have forged them.",
    "That the code is correct, or that its output is safe to use.",
    "That what a class grants is wise. The code can read and change all that it is granted.",
    "That all code goes through this policy. A program that does not name it is neither held nor logged.",
    "That the host's programs, or an image's unpacked files, are unchanged. Only the listed parts are pinned.",
    "That the audit log is complete. Lines cut from its end leave no trace, unless a later hash was kept \
     elsewhere. An unsigned log can be rewritten whole.",
];

pub(super) fn render(
    policy: &Policy,
    snapshot: &PolicySnapshot,
    classes: &[ClassStatus],
    access: &AccessSurvey,
    administrators: &[Result<Vec<Administrator>>],
    period: Period,
) -> Markup {
    let host = nix::sys::utsname::uname().map(|names| names.nodename().display().to_string());
    let now = minute(SystemTime::now());
    let usage = snapshot.log.path.exists().then(|| Usage::read(snapshot, period));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Sandbox review" }
                style { (PreEscaped(include_str!("../../data/review.css"))) }
            }
            body {
                h1 { "How strong is the wall, and who checked?" }
                p.quiet {
                    "Made on " (now) " UTC by " (accounts::user(nix::unistd::geteuid().as_raw())) ", on the machine “"
                    (host.unwrap_or_default()) "”, with Plimsoll " (env!("CARGO_PKG_VERSION")) "."
                }
                p.lead {
                    "Untrusted code runs behind a wall. For each kind of work, the policy names the weakest "
                    "wall that will do: its " b { "floor" } ". " (headline(classes))
                }
                h2 { "Floors and walls" }
                p.quiet {
                    "As on a ship's side, the ring and the line mark the floor. Each bar is a wall that "
                    "may be used. A solid bar has passed its test, and nothing has changed since."
                }
                .cards { @for class in classes { (card(class)) } }
                table.walls { @for (tier, meaning) in WALLS { tr { th { (tier) } td { (meaning) } } } }
                h2 { "What gets through the wall" }
                (reach(classes))
                h2 { "Use" }
                (log::real_use(snapshot, period, usage.as_ref()))
                h2 { "Who can change this" }
                (powers(access))
                @for found in administrators { (cluster::administrators(found)) }
                h2 { "The audit log" }
                (log::state(snapshot, usage.as_ref()))
                h2 { "What the test does not establish" }
                ul { @for limit in NOT_ESTABLISHED { li { (limit) } } }
                h2 { "Latest test results" }
                @for class in classes { @for backend in &class.backends { (results(class, backend)) } }
                p.quiet { "Policy: " code { (policy.path().display()) } ", " code { (snapshot.digest) } }
            }
        }
    }
}

/// A wall that has passed is no promise for a class that would run without that too.
fn headline(classes: &[ClassStatus]) -> Markup {
    let gated = Vec::from_iter(classes.iter().filter(|status| status.class.requires_acceptance()));
    let stopped = gated.iter().filter(|status| status.verified().is_none()).count() as u64;
    let (all, open) = (classes.len() as u64, (classes.len() - gated.len()) as u64);
    html! {
        @if gated.is_empty() {
            b { "It requires no test" } ", so work runs whether or not its wall has passed one."
        } @else {
            b { (gated.len()) " of " (count(all, "kind")) } " of work can only run behind a wall that has passed its test. "
            @if stopped > 0 { "Today that stops " (count(stopped, "kind")) " from running. " }
            @if open > 0 { "For " b { (count(open, "kind")) } ", the policy requires no test." }
        }
    }
}

fn reach(classes: &[ClassStatus]) -> Markup {
    html! {
        table.reach {
            tr { th { "Kind of work" } th { "The machine's files" } th { "Network" } th { "Ports" } }
            @for ClassStatus { class, .. } in classes {
                tr {
                    th { bdi { (class.name) } }
                    @for terms in [&class.reach.files, &class.reach.network, &class.reach.ports] {
                        td { @if terms.is_empty() { "None" } @for term in terms { div { bdi { (term) } } } }
                    }
                }
            }
        }
        p.quiet { "The code can also read its image, or the machine's own programs and libraries." }
    }
}

fn card(status: &ClassStatus) -> Markup {
    let class = &status.class;
    let in_table = [&class.reach.files, &class.reach.network, &class.reach.ports];
    let terms = class.terms.iter().filter(|term| !in_table.iter().any(|own| own.contains(term)));
    let terms = Vec::from_iter(terms.map(String::as_str));
    let (style, verdict) = match (status.verified(), status.is_exposed()) {
        (Some(tier), false) => ("verified", format!("Verified at {tier}")),
        (Some(_), true) => {
            ("lapsed", "Verified in part: it may also run behind an unverified wall".into())
        }
        (None, true) => ("failed", "Not verified, and it runs all the same".into()),
        (None, false) => ("failed", "Not verified, so nothing runs".into()),
    };
    html! {
        section.card {
            h3 { bdi { (class.name) } }
            @if let Some(description) = &class.description { p.quiet { (description) } }
            p.verdict.(style) { (verdict) }
            (chart::draw(status))
            p {
                "The floor is " b { (class.floor().tier()) } ". "
                @match (class.requires_acceptance(), class.max_acceptance_age) {
                    (true, Some(age)) => { "It runs only with a passed test, at most " (Time(age)) " old." }
                    (true, None) => "It runs only with a passed test.",
                    (false, _) => "The policy does not require a test.",
                }
            }
            @if !terms.is_empty() { p.quiet { "Also in writing: " (terms.join("; ")) "." } }
        }
    }
}

fn results(class: &ClassStatus, status: &BackendStatus) -> Markup {
    let word = status.state.word();
    html! {
        section.results {
            h3 { bdi { (class.class.name) } " on " bdi { (status.backend) } " " span.tag.(word) { (word) } }
            @if let Some(reason) = &status.reason {
                p { @if status.state == State::Unavailable { "It cannot serve here: " } @else { "Why: " } (reason) }
            }
            @if let Some(report) = &status.report { (steps(report)) }
            @if !status.nodes.is_empty() { (cluster::nodes(&status.nodes, steps)) }
        }
    }
}

fn steps(report: &Report) -> Markup {
    html! {
        p { "Tested on " b { (report.date()) } " by " b { (report.tested_by) } ", on the machine “" (report.host) "”, as a " (report.tier) " wall." }
        table {
            @for step in &report.steps {
                tr {
                    th.step { (step.number) ". " (step.name) }
                    td { @if step.passed { span.tag.verified { "pass" } } @else { span.tag.failed { "fail" } } }
                    td { @for finding in &step.findings { div.wrong[!finding.passed] { (finding.text) } } }
                }
            }
        }
        p.pins { @for (name, value) in &report.fingerprint { (label(name)) ": " code { (value) } br; } }
    }
}

fn powers(access: &AccessSurvey) -> Markup {
    let join = |texts: &std::collections::BTreeSet<String>, most: usize| {
        let shown: Vec<_> = texts.iter().take(most).map(String::as_str).collect();
        let more = texts.len() - shown.len();
        shown.join("; ") + &if more > 0 { format!("; and {more} more") } else { String::new() }
    };
    html! {
        p { "These accounts can change the policy, the evidence or a runtime, and so can weaken a wall." }
        table {
            tr { th { "Account" } th { "Can change" } th { "Because it" } }
            @for (name, power) in &access.accounts {
                tr.wrong[name == EVERYONE] {
                    th.step { (name) }
                    @if power.as_administrator.is_empty() {
                        td { (join(&power.places, 20)) } td { (join(&power.reasons, 6)) }
                    } @else {
                        td { "Everything, as an administrator" } td { "is " (join(&power.as_administrator, 6)) }
                    }
                }
            }
        }
        p.quiet {
            "This comes from the owners, groups and access lists of these places, and of the folders above "
            "them. Accounts in a directory service, and whoever controls the machine from outside, are not "
            "listed. " @for gap in &access.gaps { (gap) " " }
        }
        p.pins { @for (what, path) in &access.places { (what) ": " code { (path.display()) } br; } }
    }
}
