//! What a sandbox remembers between two passes that write its grants back.

use std::collections::VecDeque;
use std::sync::Mutex;

use plimsoll_core::internal::lock;
use plimsoll_core::{Note, NoteKind};
use tokio::sync::OnceCell;

const MAX_KEPT_NOTES: usize = 16;

#[derive(Default)]
pub(super) struct WriteBack {
    pub(super) turn: tokio::sync::Mutex<()>,
    notes: Mutex<Notes>,
    pub(super) last_pass: OnceCell<Vec<Note>>,
}

/// A pass finds each problem once, and cannot tell whose change it was. So every command that was running hears of it.
#[derive(Default)]
struct Notes {
    newest: VecDeque<Note>,
    count: usize,
    told: usize,
}

impl WriteBack {
    /// Where a command that begins now starts to listen.
    pub(super) fn mark(&self) -> usize {
        lock(&self.notes).count
    }

    pub(super) fn add(&self, note: Note) {
        let mut notes = lock(&self.notes);
        if notes.newest.len() == MAX_KEPT_NOTES {
            notes.newest.pop_front();
        }
        notes.newest.push_back(note);
        notes.count += 1;
    }

    pub(super) fn fail(&self, why: impl std::fmt::Display) {
        let text = format!("the last changes to the writable grants did not reach the host: {why}");
        self.add(Note::new(NoteKind::NOT_WRITTEN_BACK, text));
    }

    /// The notes since `mark`, and those that nobody has heard yet.
    pub(super) fn tell(&self, mark: usize) -> Vec<Note> {
        let mut notes = lock(&self.notes);
        let new = notes.count - mark.min(notes.told);
        notes.told = notes.count;
        notes.newest.iter().skip(notes.newest.len().saturating_sub(new)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_reaches_each_command_that_was_running_and_else_the_next_one() {
        let state = WriteBack::default();
        let (job, command) = (state.mark(), state.mark());
        state.fail("a conflict");
        assert_eq!([job, command, state.mark()].map(|mark| state.tell(mark).len()), [1, 1, 0]);
        state.fail("while it was forked");
        assert_eq!([state.mark(); 2].map(|mark| state.tell(mark).len()), [1, 0]);
    }
}
