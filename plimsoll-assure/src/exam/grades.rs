use std::fmt;

use plimsoll_core::{ExecutionResult, Termination, Tier, Usage};
use serde::Serialize;

use super::definition::ExamDefinition;

/// How one submission did. Its serde form is what `plimsoll exam --json` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Grades {
    version: u32,
    /// The exam's name.
    pub exam: String,
    /// The exam's floor.
    pub floor: Tier,
    /// Whether every case passed.
    pub passed: bool,
    /// How many did.
    pub score: usize,
    /// In the exam's order.
    pub cases: Vec<Grade>,
}

/// How one case went.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Grade {
    /// The case's name.
    pub name: String,
    /// The verdict.
    pub verdict: Verdict,
    /// For people. It can quote the submission, so show it as text.
    pub detail: String,
    /// The wall that it ran behind. This and the rest are `None` if it could not be executed.
    pub tier: Option<Tier>,
    /// The id of its run.
    pub id: Option<String>,
    /// How it ended.
    pub termination: Option<Termination>,
    /// The time and memory that it used.
    pub usage: Option<Usage>,
}

/// The verdict on one case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// It gave the right answer, and exited with status 0.
    Pass,
    /// It gave another answer, or too much output.
    WrongAnswer,
    /// It ran past its wall time or its CPU time.
    Time,
    /// It needed more memory than its limit.
    Memory,
    /// It ended in any other way.
    Crash,
    /// The checker gave no verdict.
    Error,
}

impl Grades {
    pub(super) fn new(definition: &ExamDefinition, cases: Vec<Grade>) -> Grades {
        let score = cases.iter().filter(|case| case.verdict == Verdict::Pass).count();
        Grades {
            version: 1,
            exam: definition.name.clone(),
            floor: definition.floor,
            passed: score == cases.len(),
            score,
            cases,
        }
    }
}

impl Grade {
    pub(super) fn new(
        name: &str,
        verdict: Verdict,
        detail: String,
        result: Option<&ExecutionResult>,
    ) -> Grade {
        Grade {
            name: name.into(),
            verdict,
            detail,
            tier: result.map(ExecutionResult::tier),
            id: result.map(|result| result.id().into()),
            termination: result.map(ExecutionResult::termination),
            usage: result.map(ExecutionResult::usage),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Verdict::Pass => "pass",
            Verdict::WrongAnswer => "wrong answer",
            Verdict::Time => "time",
            Verdict::Memory => "memory",
            Verdict::Crash => "crash",
            Verdict::Error => "error",
        })
    }
}
