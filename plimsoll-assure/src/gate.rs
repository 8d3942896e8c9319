//! Whether an acceptance holds today.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use plimsoll_core::Boundary;
use plimsoll_core::internal::Bounds;
use plimsoll_core::internal::units::Time;

use crate::fingerprint::{Fingerprint, node_of};
use crate::policy::{Class, PolicySnapshot};
use crate::report::{Report, Subject};

/// How far a clock may have been set back since a test.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(300);

/// The latest report, and why it does not hold if it does not. It blocks.
pub(crate) fn standing(
    snapshot: &PolicySnapshot,
    class: &Class,
    bounds: &Bounds,
    backend: &str,
    declared: &Boundary,
) -> (Option<Report>, Result<(), String>) {
    let node = declared.node().map(|node| &*node.name);
    let report = match (Subject { class: &class.name, backend, node }).latest(&snapshot.state_dir) {
        Ok(Some(report)) => report,
        Ok(None) => return (None, Err("it has never been tested for this class".into())),
        Err(why) => return (None, Err(why)),
    };
    let holds = check(&report, snapshot, class, bounds, declared);
    (Some(report), holds)
}

/// The nodes whose reports hold unless the nodes themselves have changed, or why there is none. It blocks.
pub(crate) fn accepted_nodes(
    snapshot: &PolicySnapshot,
    class: &Class,
    bounds: &Bounds,
    backend: &str,
    declared: &Boundary,
) -> Result<BTreeSet<String>, String> {
    let mut accepted = BTreeSet::new();
    let mut why = "none of its nodes has been tested for this class".to_owned();
    let subject = Subject { class: &class.name, backend, node: None };
    for report in subject.latest_on_nodes(&snapshot.state_dir) {
        let name = report.node.clone().unwrap_or_default();
        let as_tested = declared.clone().in_cluster(Some(node_of(&name, &report.fingerprint)));
        match check(&report, snapshot, class, bounds, &as_tested) {
            Ok(()) => drop(accepted.insert(name)),
            Err(lapse) => {
                why = format!("no node has an acceptance that holds. On {name:?}, {lapse}")
            }
        }
    }
    if accepted.is_empty() { Err(why) } else { Ok(accepted) }
}

fn check(
    report: &Report,
    snapshot: &PolicySnapshot,
    class: &Class,
    bounds: &Bounds,
    declared: &Boundary,
) -> Result<(), String> {
    check_age(report, class)?;
    let today = Fingerprint::take(snapshot, bounds, declared, &report.files)?;
    today.changes(&report.fingerprint).map_or(Ok(()), |changes| {
        Err(format!("since its acceptance of {}, {changes}", report.date()))
    })
}

fn check_age(report: &Report, class: &Class) -> Result<(), String> {
    let date = report.date();
    if let Some(step) = report.steps.iter().find(|step| !step.passed) {
        return Err(format!(
            "its acceptance test of {date} failed step {} ({})",
            step.number, step.name
        ));
    }
    let tested = humantime::parse_rfc3339(&report.time).ok().filter(|_| report.passed);
    let tested = tested.ok_or("its latest acceptance report is damaged")?;
    match (SystemTime::now().duration_since(tested), class.max_acceptance_age) {
        (Err(ahead), _) if ahead.duration() > MAX_CLOCK_SKEW => {
            Err(format!("its acceptance is dated {date}, which is still to come: check the clock"))
        }
        (Ok(age), Some(most)) if age > most => Err(format!(
            "its acceptance of {date} is older than the {} that the class allows",
            Time(most)
        )),
        _ => Ok(()),
    }
}
