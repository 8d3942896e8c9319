//! Fetches the changes to writable grants from a sandbox that has only a copy of them.

use std::sync::Arc;

use plimsoll_core::internal::{lock, read_archive};
use plimsoll_core::{Note, NoteKind};

use super::command::{self, CommandHandle};
use super::mux::Mux;
use crate::wire::ArchiveAction;

/// Has the grants written back whenever this command or one of its cells ends.
pub(super) fn after(mut command: CommandHandle) -> CommandHandle {
    command.after_end = Some(|mux| Box::pin(run(mux)));
    command
}

/// The note is on whatever did not reach the host.
pub(super) async fn run(mux: &Arc<Mux>) -> Option<Note> {
    let (mux, writer) = (mux.clone(), mux.copying.grant_writer.clone()?);
    // A change that has begun to be applied is finished, even if the caller drops this future.
    let fetch = tokio::spawn(async move {
        let _turn = mux.write_back_turn.lock().await;
        let known = lock(&writer).known();
        let packer =
            command::archive(&mux, ArchiveAction::PackGrants { known }, Vec::new()).await?;
        read_archive(Box::new(packer), mux.copying.disk, move |changes| {
            Ok(lock(&writer).apply(changes))
        })
        .await
    });
    let why = match fetch.await {
        Ok(Ok(note)) => return note,
        Ok(Err(error)) => error.to_string(),
        Err(cause) => cause.to_string(),
    };
    Some(Note::new(
        NoteKind::NOT_WRITTEN_BACK,
        format!("the last changes to the writable grants did not reach the host: {why}"),
    ))
}
