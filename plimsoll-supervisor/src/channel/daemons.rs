//! The processes that outlive their commands: those that were kept, and the notes on those that were not.

use std::collections::BTreeSet;

use plimsoll_core::internal::clip;
use plimsoll_core::{Note, NoteKind, Termination};

use super::violation::Violation;

const MAX_NAMED: usize = 5;

/// The commands that have ended, and whose daemons run on.
#[derive(Default)]
pub(super) struct Daemons {
    commands: BTreeSet<u64>,
    /// The limit that ended some of them, until a result has said so.
    stopped_by: Option<Termination>,
}

impl Daemons {
    pub(super) fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    pub(super) fn add(&mut self, id: u64) {
        self.commands.insert(id);
    }

    pub(super) fn remove(&mut self, id: u64) -> Result<(), Violation> {
        if self.commands.remove(&id) { Ok(()) } else { Err(Violation::UnknownCommand) }
    }

    /// The sandbox has passed a limit. Returns the commands whose daemons are to be killed for it.
    pub(super) fn condemn(&mut self, newest: u64, verdict: Termination) -> Vec<u64> {
        let condemned: Vec<_> = self.commands.range(..=newest).copied().collect();
        if !condemned.is_empty() {
            self.stopped_by.get_or_insert(verdict);
        }
        condemned
    }

    pub(super) fn take_note(&mut self) -> Option<Note> {
        let text = format!("the daemons of earlier commands were {}", self.stopped_by.take()?);
        Some(Note::new(NoteKind::DAEMONS_KILLED, text))
    }
}

pub(super) fn leftovers_note(count: u32, names: &[String]) -> Note {
    let names: Vec<_> =
        names.iter().take(MAX_NAMED).map(|name| clip(&format!("{name:?}"), 100)).collect();
    let more = if count as usize > names.len() { " and more" } else { "" };
    let what = if count == 1 { "1 process".into() } else { format!("{count} processes") };
    let text = format!(
        "the command left {what} running, which ended with it: {}{more}. Wait for them, or in a session use a \
         job or the lasting shell",
        names.join(", ")
    );
    Note::new(NoteKind::LEFTOVERS_KILLED, text)
}
