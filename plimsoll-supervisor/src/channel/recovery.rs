//! Keeps a session usable after a command was stopped at the memory limit.
//!
//! Scratch files are held in memory, and killing the command does not free them.

use std::time::Duration;

use plimsoll_core::internal::clip;
use plimsoll_core::{Note, NoteKind, Setting};

use super::mux::Mux;
use crate::wire::{FileAction, FileAnswer};

/// The room that is made for the next command, or a quarter of the limit if that is less.
const WANTED_ROOM: u64 = 32 << 20;
/// With less room than this, not even `rm` can be counted on to start.
const MIN_ROOM: u64 = 1 << 20;

/// `None` if the sandbox cannot go on, and must be closed.
pub(super) async fn make_room(mux: &Mux, age: Duration) -> Option<Vec<Note>> {
    let Some(limit) = mux.coverage.memory_with_files else { return Some(Vec::new()) };
    if mux.monitor.runtime_was_killed() {
        return None;
    }
    if mux.coverage.files_are_on_disk {
        return mux.monitor.wait_for_memory().await.then(Vec::new);
    }
    let keep = limit - WANTED_ROOM.min(limit / 4);
    let answer =
        mux.ask_scratch(FileAction::Reclaim { keep, age_ms: age.as_millis() as u64 }).await;
    let Ok(FileAnswer::Reclaimed { before, after, count, emptied }) = answer else { return None };
    // Until the memory is released, the next command would be stopped for what this one used.
    if after > limit - MIN_ROOM || !mux.monitor.wait_for_memory().await {
        return None;
    }

    let mut notes = Vec::new();
    if before >= limit / 8 {
        let text = format!("{}: they held {} MiB", files_count(), before >> 20);
        notes.push(Note::new(NoteKind::FILES_IN_MEMORY, text));
    }
    if count > 0 {
        let names: Vec<_> =
            emptied.iter().take(10).map(|name| clip(&format!("{name:?}"), 200)).collect();
        let more = match count.saturating_sub(names.len() as u64) {
            0 => String::new(),
            rest => format!(" and {rest} more"),
        };
        let text = format!(
            "to make room for further commands, these files that were being written are now empty: {}{more}",
            names.join(", ")
        );
        notes.push(Note::new(NoteKind::STATE_LOST, text));
    }
    Some(notes)
}

pub(super) fn lost_notes(mux: &Mux) -> Vec<Note> {
    let lost = "the sandbox did not survive the memory limit: its files, variables and jobs are gone, and \
                further commands need a new one";
    let files = Note::new(NoteKind::FILES_IN_MEMORY, files_count());
    let files = (!mux.coverage.files_are_on_disk).then_some(files);
    files.into_iter().chain([Note::new(NoteKind::STATE_LOST, lost)]).collect()
}

fn files_count() -> String {
    format!(
        "files in the working folder, HOME and /tmp are held in memory, and count against {}, unless {} is given",
        Setting::MEMORY,
        Setting::SCRATCH_ON_DISK
    )
}
