//! What the audit log says of real use in one period. Its memory does not grow with the number of runs.

use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use plimsoll_core::{Result, Tier};

use super::Period;
use crate::audit::{Line, Verified, Verifier};
use crate::policy::PolicySnapshot;

/// Callers and their code choose some of the names that are counted.
const MAX_NAMES: usize = 1000;

pub(super) struct Usage {
    pub(super) log: Verified,
    /// By the class's name, with `None` for requests that named no class of the policy's and were refused.
    pub(super) classes: BTreeMap<Option<String>, ClassUsage>,
    pub(super) test_runs: u64,
    /// Tests from release 0.1.0, whose runs cannot be told from real ones.
    pub(super) unmarked_tests: u64,
}

#[derive(Default)]
pub(super) struct ClassUsage {
    pub(super) tiers: Counts,
    pub(super) refusals: Counts,
    pub(super) limits: Counts,
    pub(super) denied: Counts,
    pub(super) dangers: Counts,
    pub(super) ports: Counts,
    pub(super) labels: Counts,
    /// The runs and the refusals of each hour since 1970.
    pub(super) hours: BTreeMap<u64, [u64; 2]>,
}

#[derive(Default)]
pub(super) struct Counts {
    pub(super) total: u64,
    by_name: BTreeMap<String, u64>,
}

impl Usage {
    /// It fails if the log does not verify. It blocks.
    pub(super) fn read(snapshot: &PolicySnapshot, period: Period) -> Result<Usage> {
        let (mut classes, mut test_runs, mut unmarked_tests) = (BTreeMap::new(), 0, 0);
        let log = Verifier::new(Tier::Process).visit_file(&snapshot.log.path, &mut |line| {
            let time = humantime::parse_rfc3339(&line.time).unwrap_or(UNIX_EPOCH);
            match &*line.event {
                _ if !period.contains(time) => {}
                event if line.test => test_runs += u64::from(event == "start"),
                "acceptance" => unmarked_tests += 1,
                "start" | "run" | "refusal" | "network" | "port" => {
                    let current =
                        snapshot.class(line.class.as_deref()).ok().map(|class| &class.name);
                    // A class that has run stays in the report after it has left the policy.
                    let former = line
                        .class
                        .as_ref()
                        .filter(|_| line.event != "refusal" || classes.contains_key(&line.class));
                    let name = line.class.as_ref().and(current).or(former).cloned();
                    classes.entry(name).or_insert_with(ClassUsage::default).add(line, time);
                }
                _ => {}
            }
        })?;
        Ok(Usage { log, classes, test_runs, unmarked_tests })
    }

    /// The first and the last hour in which anything ran or was refused.
    pub(super) fn hours(&self) -> Option<(u64, u64)> {
        let all = || self.classes.values().flat_map(|class| class.hours.keys().copied());
        all().min().zip(all().max())
    }
}

impl ClassUsage {
    fn add(&mut self, line: &Line, time: SystemTime) {
        let hour = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() / 3600;
        match &*line.event {
            "start" => {
                self.hours.entry(hour).or_default()[0] += 1;
                self.tiers.add(line.tier);
                self.dangers.add(&line.dangers);
                self.labels.add(line.labels.iter().map(|(name, value)| format!("{name}={value}")));
            }
            "refusal" => {
                self.hours.entry(hour).or_default()[1] += 1;
                self.refusals.add(&line.kind);
            }
            "run" => self.limits.add(&line.limits_reached),
            "network" if line.allowed == Some(false) => self.denied.add(&line.target),
            "port" => {
                let published = line.port.zip(line.address.as_ref());
                // The host's own port is often a random one.
                self.ports.add(published.map(|(port, address)| {
                    format!(
                        "{port} on {}",
                        address.rsplit_once(':').map_or(&**address, |(host, _)| host)
                    )
                }));
            }
            _ => {}
        }
    }
}

impl Counts {
    fn add(&mut self, names: impl IntoIterator<Item = impl ToString>) {
        for name in names.into_iter().map(|name| name.to_string()) {
            self.total += 1;
            if self.by_name.len() < MAX_NAMES || self.by_name.contains_key(&name) {
                *self.by_name.entry(name).or_default() += 1;
            }
        }
    }

    /// The commonest names, and how many of the total are not among them.
    pub(super) fn commonest(&self, most: usize) -> (Vec<(&str, u64)>, u64) {
        let mut all = Vec::from_iter(self.by_name.iter().map(|(name, count)| (&**name, *count)));
        all.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        all.truncate(most);
        let rest = self.total - all.iter().map(|(_, count)| count).sum::<u64>();
        (all, rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_past_the_bound_count_only_in_the_total() {
        let mut counts = Counts::default();
        counts.add((0..10 * MAX_NAMES).chain([7, 7]));
        assert_eq!(counts.by_name.len(), MAX_NAMES);
        assert_eq!(counts.commonest(1), (vec![("7", 3)], 9999));
    }
}
