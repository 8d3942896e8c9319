//! The host's end of the probe.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::internal::clip;
use plimsoll_core::{Command, ExecutionResult, Session, Template, TerminalSize};

use super::findings::{StepError, StepResult};
use super::way::Way;

pub(super) static PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe"));
pub(super) const NAME: &str = "plimsoll-probe";

/// A sandbox with the probe in it, and the way in which the probe is started there.
#[derive(Clone)]
pub(super) struct Probe {
    pub(super) session: Arc<Session>,
    pub(super) way: Way,
    /// What the sandbox is a copy of.
    pub(super) origin: Option<Origin>,
}

#[derive(Clone)]
pub(super) enum Origin {
    Session(Arc<Session>),
    Template(Box<Template>),
}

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

impl Probe {
    pub(super) async fn install(
        session: Session,
        way: Way,
        origin: Option<Origin>,
    ) -> StepResult<Probe> {
        session.write_program(NAME, PROGRAM).await?;
        Ok(Probe { session: Arc::new(session), way, origin })
    }

    /// Runs the probe to its end. A probe that cannot run is an error, and does not count as a denial.
    pub(super) async fn run(&self, words: &[&str]) -> StepResult<(ProbeOutput, ExecutionResult)> {
        let result = self.session.run(command(self.way, words)).await?;
        let output = ProbeOutput::of(&result);
        if !result.success() || result.stdout_truncated() || !output.is_complete() {
            let how = result.termination();
            let complaint = clip(result.stderr_text().trim(), 200);
            return Err(StepError(format!(
                "the probe did not finish: it {how}, saying {complaint:?}"
            )));
        }
        Ok((output, result))
    }
}

pub(super) fn command(way: Way, words: &[&str]) -> Command {
    let program = format!("./{NAME}");
    let command = match way {
        // The saved Python becomes the probe, so that it is that process which is tested.
        Way::Template => Command::new("python3").args([
            "-c",
            "import os, sys; os.execv(sys.argv[1], sys.argv[1:])",
            &program,
        ]),
        Way::Terminal => Command::new(program).tty(TerminalSize::default()),
        _ => Command::new(program),
    };
    command.args(words).timeout(Duration::from_secs(60)).max_output(4 << 20)
}
