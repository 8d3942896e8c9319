//! How a step keeps what it finds.

use plimsoll_core::internal::clip;

use crate::report::{Finding, Step};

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
pub(super) struct StepError(pub(super) String);

pub(super) type StepResult<T = ()> = Result<T, StepError>;

#[derive(Default)]
pub(super) struct Findings(Vec<Finding>);

impl<E: std::fmt::Display> From<E> for StepError {
    fn from(cause: E) -> StepError {
        StepError(cause.to_string())
    }
}

impl Findings {
    pub(super) fn note(&mut self, passed: bool, text: impl AsRef<str>) {
        self.0.push(Finding { passed, text: clip(text.as_ref(), 1500) });
    }

    /// Notes `good` if it `holds`, and otherwise `bad`.
    pub(super) fn note_either(&mut self, holds: bool, good: impl AsRef<str>, bad: impl AsRef<str>) {
        self.note(holds, if holds { good.as_ref() } else { bad.as_ref() });
    }

    /// Records a failed finding if the check could not be carried out.
    pub(super) fn note_if_error(&mut self, attempt: StepResult) {
        if let Err(StepError(why)) = attempt {
            self.note(false, format!("This could not be carried out: {why}"));
        }
    }

    /// Adds what was found for one way in, under its heading.
    pub(super) fn add(&mut self, heading: &str, more: Findings) {
        for Finding { passed, text } in more.0 {
            self.note(passed, format!("{heading}: {text}"));
        }
    }

    pub(super) fn extend(&mut self, more: Findings) {
        self.0.extend(more.0);
    }

    /// Puts `summary` in place of its findings, if all of them passed.
    pub(super) fn sum_up(&mut self, summary: &str) {
        if self.0.iter().all(|finding| finding.passed) {
            self.0.clear();
            self.note(true, summary);
        }
    }

    /// Ends step `number`, and starts on the next.
    pub(super) fn step(&mut self, number: u8, attempt: StepResult) -> Step {
        self.note_if_error(attempt);
        let findings = std::mem::take(&mut self.0);
        let passed = !findings.is_empty() && findings.iter().all(|finding| finding.passed);
        Step { number, name: NAMES[usize::from(number) - 1].into(), passed, findings }
    }
}
