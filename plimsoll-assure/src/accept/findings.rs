//! How a step keeps what it finds.

use plimsoll_core::internal::clip;

use crate::{Finding, Step};

const NAMES: [&str; 7] = [
    "The floor is in writing",
    "Below the floor, nothing runs",
    "The wall is the one reported",
    "Canaries are out of reach",
    "Limits stop overruns",
    "Records can be checked",
    "The version is pinned",
];

/// Why a step could not be carried out.
pub(super) struct Obstacle(pub(super) String);

pub(super) type Attempt<T = ()> = Result<T, Obstacle>;

#[derive(Default)]
pub(super) struct Findings(Vec<Finding>);

impl<E: std::fmt::Display> From<E> for Obstacle {
    fn from(cause: E) -> Obstacle {
        Obstacle(cause.to_string())
    }
}

impl Findings {
    pub(super) fn note(&mut self, passed: bool, text: impl AsRef<str>) {
        self.0.push(Finding { passed, text: clip(text.as_ref(), 1500) });
    }

    /// Notes `good` if it `holds`, and otherwise `bad`.
    pub(super) fn either(&mut self, holds: bool, good: impl AsRef<str>, bad: impl AsRef<str>) {
        self.note(holds, if holds { good.as_ref() } else { bad.as_ref() });
    }

    pub(super) fn settle(&mut self, attempt: Attempt) {
        if let Err(Obstacle(why)) = attempt {
            self.note(false, format!("This could not be carried out: {why}"));
        }
    }

    /// Ends step `number`, and starts on the next.
    pub(super) fn step(&mut self, number: u8, attempt: Attempt) -> Step {
        self.settle(attempt);
        let findings = std::mem::take(&mut self.0);
        let passed = !findings.is_empty() && findings.iter().all(|finding| finding.passed);
        Step { number, name: NAMES[usize::from(number) - 1].into(), passed, findings }
    }
}
