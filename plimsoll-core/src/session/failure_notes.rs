//! The notes that need no tracer: on the limits that a command reached, and the requests that it was denied.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::error::Setting;
use crate::isolation::{Control, Note, NoteKind};
use crate::outcome::{ExecutionResult, Termination};
use crate::request::{Limits, NetworkRequest};
use crate::text::units::{Size, Time};

const MAX_DENIALS: usize = 5;

/// The limits of one command, with those of its sandbox.
pub(super) struct LimitsInForce {
    pub(super) sandbox: Limits,
    pub(super) timeout: Duration,
    pub(super) ceiling: u64,
}

pub(super) fn of(result: &ExecutionResult, limits: &LimitsInForce) -> Vec<Note> {
    let mut notes = Vec::from_iter(
        result.limits_reached.iter().filter_map(|control| limits.note(control, result.termination)),
    );
    let mut told = BTreeSet::new();
    let denied = result.requests.iter().rev().filter(|_| !result.success());
    let denied = denied.filter_map(|request| Some((request, request.reason.as_ref()?)));
    for (request, reason) in denied.filter(|(_, reason)| told.insert(*reason)).take(MAX_DENIALS) {
        let NetworkRequest { target, unlisted, .. } = request;
        let note = Note::new(NoteKind::NO_NETWORK, format!("a request was denied: {reason}"));
        notes.push(if *unlisted { note.with_fix(Setting::ALLOW_HOST, target) } else { note });
    }
    notes
}

impl LimitsInForce {
    fn note(&self, control: &Control, ended: Termination) -> Option<Note> {
        use Termination::{CpuLimit, DiskLimit, MemoryLimit, OutputLimit, TaskLimit, TimedOut};
        let own = &self.sandbox;
        let all = [
            (Control::WALL_TIME, TimedOut, Setting::TIMEOUT, Time(self.timeout).to_string()),
            (
                Control::CPU_TIME,
                CpuLimit,
                Setting::CPU_TIME,
                Time(own.cpu_time().unwrap_or_default()).to_string(),
            ),
            (Control::MEMORY, MemoryLimit, Setting::MEMORY, Size(own.memory()).to_string()),
            (Control::OUTPUT, OutputLimit, Setting::OUTPUT_CEILING, Size(self.ceiling).to_string()),
            (Control::TASKS, TaskLimit, Setting::TASKS, own.tasks().to_string()),
            (Control::DISK, DiskLimit, Setting::DISK, Size(own.disk()).to_string()),
        ];
        let (_, stopped, setting, value) = all.into_iter().find(|(known, ..)| known == control)?;
        let what = match stopped {
            TaskLimit if ended != stopped => "the task limit denied a fork".into(),
            DiskLimit if ended != stopped => "the scratch space is full".into(),
            _ => stopped.to_string(),
        };
        Some(
            Note::new(
                NoteKind::LIMIT_REACHED,
                format!("{what}: raise it with {setting}, which is {value} now"),
            )
            .with_fix(setting, ""),
        )
    }
}
