//! The parts of the page that come from the audit log: real use, and the state of the log itself.

use maud::{Markup, html};
use plimsoll_core::Result;

use super::usage::{ClassUsage, Counts, Usage};
use super::words::{count, minute};
use super::{Period, timeline};
use crate::policy::PolicySnapshot;

const NAMES_SHOWN: usize = 8;

/// `usage` is `None` if there is no log.
pub(super) fn real_use(
    snapshot: &PolicySnapshot,
    period: Period,
    usage: Option<&Result<Usage>>,
) -> Markup {
    let usage = match usage {
        None => return html! { p { "Nothing has been logged yet." } },
        Some(Err(_)) => {
            return html! { p.wrong { "No figures are given, since the log does not verify." } };
        }
        Some(Ok(usage)) => usage,
    };
    let total = |of: fn(&ClassUsage) -> u64| usage.classes.values().map(of).sum();
    let hours = usage.hours().unwrap_or_default();
    let unused = snapshot.classes.iter().map(|class| &class.name);
    let unused =
        Vec::from_iter(unused.filter(|name| !usage.classes.contains_key(&Some((*name).clone()))));
    html! {
        p {
            @match (period.since.map(minute), period.until.map(minute)) {
                (None, None) => "In all",
                (Some(since), None) => { "Since " (since) " UTC" }
                (None, Some(until)) => { "Before " (until) " UTC" }
                (Some(since), Some(until)) => { "From " (since) " to " (until) " UTC" }
            }
            ", the log has " b { (count(total(|class| class.tiers.total), "run")) } " and "
            b { (count(total(|class| class.refusals.total), "refusal")) } ". "
            @if usage.test_runs > 0 { "That leaves out " (count(usage.test_runs, "run")) " of the acceptance test. " }
            @if usage.unmarked_tests > 0 {
                "It includes the runs of " (count(usage.unmarked_tests, "acceptance test"))
                " that Plimsoll 0.1.0 logged without a mark. A later period leaves those out."
            }
        }
        @for (name, class) in usage.classes.iter().skip_while(|(name, _)| name.is_none()).chain(usage.classes.get_key_value(&None)) {
            section.use {
                h3 {
                    @match name {
                        None => "Requests that named no class of the policy's",
                        Some(name) => {
                            bdi { (name) }
                            @if snapshot.class(Some(name)).is_err() { " " span.tag.unavailable { "no longer in the policy" } }
                        }
                    }
                }
                @if !class.hours.is_empty() { (timeline::draw(&class.hours, hours)) }
                (figures(class))
            }
        }
        @if !unused.is_empty() {
            p.quiet { "Not used: " @for (index, name) in unused.iter().enumerate() { @if index > 0 { ", " } bdi { (name) } } "." }
        }
    }
}

fn figures(class: &ClassUsage) -> Markup {
    let rows = [
        ("Runs, by wall", &class.tiers),
        ("Refusals", &class.refusals),
        ("Limits reached", &class.limits),
        ("Network requests denied", &class.denied),
        ("Dangers in use", &class.dangers),
        ("Ports published", &class.ports),
    ];
    html! {
        table {
            @for (title, counts) in rows { tr { th.step { (title) } td.number { (counts.total) } td { (names(counts)) } } }
            @if class.labels.total > 0 { tr { th.step { "Runs, by label" } td {} td { (names(&class.labels)) } } }
        }
    }
}

fn names(counts: &Counts) -> Markup {
    let (commonest, rest) = counts.commonest(NAMES_SHOWN);
    html! {
        @for (index, (name, number)) in commonest.into_iter().enumerate() {
            @if index > 0 { ", " } bdi { (name) } " (" (number) ")"
        }
        @if rest > 0 { ", others (" (rest) ")" }
    }
}

pub(super) fn state(snapshot: &PolicySnapshot, usage: Option<&Result<Usage>>) -> Markup {
    html! {
        @match usage {
            None => p { "Nothing has been logged yet." },
            Some(Err(error)) => p.wrong { "The log does not verify: " (error) },
            Some(Ok(Usage { log, .. })) => {
                p {
                    "Its chain of " (count(log.records, "line")) " is whole, and no run in it was below its floor. "
                    @if log.repairs > 0 { "It has dropped " (count(log.repairs, "unfinished line")) ", as after a crash. " }
                    @if log.signer.is_some() { "Every line is signed." } @else { "It is not signed." }
                    @if !snapshot.log_is_required { " The policy lets code run when the log cannot be written." }
                }
                p.pins {
                    "last line: " code { (log.head.as_deref().unwrap_or_default()) }
                    @if let Some(key) = &log.signer { br; "signer: " code { (key) } }
                }
            }
        }
    }
}
