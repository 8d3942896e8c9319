//! The host's end of the probe.

use std::time::Duration;

use plimsoll_core::internal::clip;
use plimsoll_core::{Command, ExecutionResult, Session};

use super::findings::{Attempt, Obstacle};

pub(super) static PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe"));
pub(super) const NAME: &str = "plimsoll-probe";

/// What the probe printed. Behind a wall that has failed, that can be anything.
pub(super) struct Said(pub(super) String);

impl Said {
    pub(super) fn by(result: &ExecutionResult) -> Said {
        Said(result.stdout_text().into_owned())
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

/// Runs the probe to its end. One that cannot run has shown nothing, and has not been denied.
pub(super) async fn ask(session: &Session, words: &[&str]) -> Attempt<(Said, ExecutionResult)> {
    let result = session.run(command(words)).await?;
    let said = Said::by(&result);
    if !result.success() || result.stdout_truncated() || !said.is_complete() {
        let (how, complaint) = (result.termination(), clip(result.stderr_text().trim(), 200));
        return Err(Obstacle(format!("the probe did not finish: it {how}, saying {complaint:?}")));
    }
    Ok((said, result))
}
