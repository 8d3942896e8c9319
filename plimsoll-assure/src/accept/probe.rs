//! The host's end of the probe.

use std::time::Duration;

use plimsoll_core::internal::clip;
use plimsoll_core::{Command, ExecutionResult, Session};

use super::findings::{StepError, StepResult};

pub(super) static PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe"));
pub(super) const NAME: &str = "plimsoll-probe";

/// What the probe printed. If the wall has failed, the sandbox may have forged it.
pub(super) struct ProbeOutput(pub(super) String);

impl ProbeOutput {
    pub(super) fn of(result: &ExecutionResult) -> ProbeOutput {
        ProbeOutput(result.stdout_text().into_owned())
    }

    pub(super) fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix(' '))
    }

    pub(super) fn one(&self, name: &'static str) -> Option<&str> {
        self.all(name).next()
    }

    pub(super) fn is_complete(&self) -> bool {
        self.0.lines().last() == Some("done")
    }
}

pub(super) fn command(words: &[&str]) -> Command {
    Command::new(format!("./{NAME}"))
        .args(words)
        .timeout(Duration::from_secs(60))
        .max_output(4 << 20)
}

/// Runs the probe to its end. A probe that cannot run is an error, and does not count as a denial.
pub(super) async fn run(
    session: &Session,
    words: &[&str],
) -> StepResult<(ProbeOutput, ExecutionResult)> {
    let result = session.run(command(words)).await?;
    let output = ProbeOutput::of(&result);
    if !result.success() || result.stdout_truncated() || !output.is_complete() {
        let how = result.termination();
        let complaint = clip(result.stderr_text().trim(), 200);
        return Err(StepError(format!("the probe did not finish: it {how}, saying {complaint:?}")));
    }
    Ok((output, result))
}
