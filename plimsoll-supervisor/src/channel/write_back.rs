//! Fetches the changes to writable grants from a sandbox that has only a copy of them.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::internal::{lock, read_archive, timeout};
use plimsoll_core::{Error, ErrorKind, Note, Result};

use super::command::{self, CommandHandle};
use super::mux::Mux;
use crate::wire::ArchiveAction;

/// How long a sandbox that is being closed gets to write its grants back.
const LAST_PASS_TIMEOUT: Duration = Duration::from_secs(30);

/// Writes back for what began at `mark`. The notes are on whatever did not reach the host.
pub(super) async fn run(mux: &Arc<Mux>, mark: usize) -> Vec<Note> {
    pass(mux).await;
    mux.write_back.tell(mark)
}

/// Jobs and daemons may have written since the last command ended. Each call has the same outcome.
pub(super) async fn finish(mux: &Arc<Mux>) -> Result<()> {
    let last_pass = mux.write_back.last_pass.get_or_init(async || {
        if mux.is_open() && timeout(LAST_PASS_TIMEOUT, pass(mux)).await.is_none() {
            mux.write_back.fail("they took too long. Run a command before closing the session");
        }
        mux.write_back.tell(usize::MAX)
    });
    as_error(last_pass.await)
}

/// For a call that has no result to hold them.
pub(super) fn as_error(notes: &[Note]) -> Result<()> {
    let text = Vec::from_iter(notes.iter().map(|note| &*note.text)).join(". ");
    if text.is_empty() { Ok(()) } else { Err(Error::new(ErrorKind::FileTransfer, text)) }
}

/// Its notes wait for the next command, or for the close.
pub(super) async fn pass(mux: &Arc<Mux>) {
    let Some(writer) = mux.copying.grant_writer.clone() else { return };
    let mux = mux.clone();
    // A change that has begun to be applied is finished, even if the caller drops this future.
    let fetch = tokio::spawn(async move {
        let _turn = mux.write_back.turn.lock().await;
        let (known, own) = (lock(&writer).known(), mux.clone());
        let fetched = async {
            let packer =
                command::archive(&mux, ArchiveAction::PackGrants { known }, Vec::new()).await?;
            read_archive(Box::new(packer), mux.copying.disk, move |changes| {
                lock(&writer).apply(changes).into_iter().for_each(|note| own.write_back.add(note));
                Ok(())
            })
            .await
        };
        fetched.await.unwrap_or_else(|error| mux.write_back.fail(error));
    });
    // It fails only if the executor is going away.
    let _ = fetch.await;
}

/// Has the grants written back after this command, and after each of its cells.
pub(super) fn after(command: CommandHandle) -> CommandHandle {
    command.followed_by(|mux, mark| Box::pin(run(mux, mark)))
}
