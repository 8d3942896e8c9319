//! Reports how a run ended: the exit status, and a line that names the flag to raise.

use std::io::IsTerminal;

use plimsoll::{
    Control, Enforcement, Error, ErrorKind, ExecutionResult, Note, NoteKind, Termination,
};
use serde::Serialize;

use crate::signals::SIGKILL;
use crate::terminal;

pub(crate) const REFUSED: u8 = 125;
const TIME_LIMIT: u8 = 124;

/// Why this process ended a run, or could not pass all of it on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StopReason {
    Signal(i32),
    /// One of its standard streams failed.
    Failure,
}

#[derive(Serialize)]
struct Refusal<'a> {
    version: u32,
    error: &'a Error,
}

/// Reports an error, and returns the exit status for it.
pub(crate) fn refuse(error: &Error, json: bool) -> u8 {
    if !json || terminal::print_json(&Refusal { version: 1, error }).is_err() {
        terminal::note(error.to_string());
    }
    match error.kind() {
        ErrorKind::ProgramNotFound => 127,
        ErrorKind::ProgramNotExecutable => 126,
        _ => REFUSED,
    }
}

pub(crate) fn interrupted(signal: i32, doing: &str, json: bool) -> u8 {
    refuse(
        &Error::new(ErrorKind::Closed, format!("interrupted while the sandbox was {doing}")),
        json,
    );
    for_signal(signal)
}

fn has_lost_files(result: &ExecutionResult) -> bool {
    let is_loss =
        |note: &Note| [NoteKind::NOT_SAVED, NoteKind::NOT_WRITTEN_BACK].contains(&note.kind);
    !result.uncollected().is_empty() || result.notes().iter().any(is_loss)
}

pub(crate) fn status(result: &ExecutionResult, stop: Option<StopReason>) -> u8 {
    match (result.termination(), stop) {
        (_, Some(StopReason::Failure)) => REFUSED,
        (_, Some(StopReason::Signal(signal))) | (Termination::Signaled { signal }, _) => {
            for_signal(signal)
        }
        (Termination::Exited { code: 0 }, _) if has_lost_files(result) => REFUSED,
        (Termination::Exited { code }, _) => code as u8,
        (Termination::TimedOut | Termination::CpuLimit, _) => TIME_LIMIT,
        (Termination::SandboxLost, _) => REFUSED,
        _ => for_signal(SIGKILL),
    }
}

/// Says on standard error what the program's own output does not.
pub(crate) fn print_notes(result: &ExecutionResult, globs: &[String]) {
    let termination = result.termination();
    if let Termination::Signaled { .. } | Termination::SandboxLost = termination {
        terminal::note(format!("the program was {termination}"));
    }
    if let Some(why) = result.unlogged() {
        terminal::note(why);
    }
    // A failure has them in its notes.
    let denials = result
        .requests()
        .iter()
        .filter_map(|request| request.reason.as_ref())
        .filter(|_| result.success());
    for reason in denials.collect::<std::collections::BTreeSet<_>>().into_iter().take(10) {
        terminal::note(format!("a request was denied: {reason}"));
    }
    for missed in result.uncollected() {
        terminal::note(format!("{:?} was not collected: {}", missed.name, missed.reason));
    }
    if !globs.is_empty() && result.files().is_empty() && result.uncollected().is_empty() {
        terminal::note(format!(
            "no file in the sandbox's own working folder matches --collect {}",
            globs.join(" ")
        ));
    }
    if std::io::stderr().is_terminal() {
        let dangers: String =
            result.dangers().iter().map(|name| format!(", danger {name}")).collect();
        let tier = result.tier();
        let runtime = result.runtime_version();
        let is_unexplained = matches!(termination, Termination::Exited { code: 1.. })
            && result.controls().get(&Control::EXPLAIN) == Enforcement::Absent;
        let hint = if is_unexplained { ". To see what it denied, add --explain" } else { "" };
        terminal::note(format!("ran behind the {tier} wall ({runtime}{dangers}){hint}"));
    }
}

pub(crate) fn for_signal(signal: i32) -> u8 {
    128 | signal as u8
}
