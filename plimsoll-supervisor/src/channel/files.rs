//! Files into and out of the working folder, in bounded pieces of which a few are on their way at once.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::time::UNIX_EPOCH;

use plimsoll_core::{Entry, EntryKind, Result, Setting, message};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::file_error::Attempt;
use super::listing::Listing;
use super::mux::Mux;
use crate::wire::{CHUNK, FileAction, FileAnswer};

const MAX_PAGES: usize = 64;
const PIECES_IN_FLIGHT: usize = 4;

pub(super) async fn put(
    mux: &Mux,
    entry: &Entry,
    content: &mut (dyn AsyncRead + Send + Unpin),
) -> Result<()> {
    let attempt = Attempt { verb: "write", path: entry.path() };
    let (size, executable) = match entry.kind() {
        EntryKind::File { size, executable } => (*size, *executable),
        EntryKind::Folder => return ask(mux, attempt, FileAction::MakeFolder).await.map(drop),
        EntryKind::Link(target) => {
            return ask(mux, attempt, FileAction::MakeLink { target: target.clone() })
                .await
                .map(drop);
        }
        _ => return Err(attempt.refuse("this version cannot make such a file")),
    };
    let age = entry.modified().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let modified_ns = age.and_then(|age| age.as_nanos().try_into().ok());
    let mut answers = VecDeque::new();
    for offset in (0..size.max(1)).step_by(CHUNK) {
        let mut bytes = vec![0; (size - offset).min(CHUNK as u64) as usize];
        content.read_exact(&mut bytes).await.map_err(|cause| attempt.failed(cause))?;
        answers.push_back(ask(
            mux,
            attempt,
            FileAction::Write { offset, bytes, executable, modified_ns },
        ));
        // The first piece replaces the file. If that fails, no other piece may go into the old one.
        if (offset == 0 || answers.len() == PIECES_IN_FLIGHT)
            && let Some(oldest) = answers.pop_front()
        {
            oldest.await?;
        }
    }
    for answer in answers {
        answer.await?;
    }
    Ok(())
}

pub(super) async fn give(mux: &Mux, name: &Path, user: &str) -> Result<()> {
    ask(mux, Attempt { verb: "write", path: name }, FileAction::Give { user: user.into() })
        .await
        .map(drop)
}

pub(super) async fn get(
    mux: &Mux,
    name: &Path,
    limit: u64,
    sink: &mut (dyn AsyncWrite + Send + Unpin),
) -> Result<u64> {
    let attempt = Attempt { verb: "read", path: name };
    let mut answers = VecDeque::from([ask(mux, attempt, FileAction::Read { offset: 0 })]);
    let mut asked = CHUNK as u64;
    let mut received = 0;
    while let Some(answer) = answers.pop_front() {
        let FileAnswer::Content { size, bytes } = answer.await? else {
            return Err(attempt.bad_answer());
        };
        received += bytes.len() as u64;
        if size.max(received) > limit {
            return Err(attempt.refuse(message![
                "it is larger than the scratch space allows: raise ",
                Setting::DISK
            ]));
        }
        sink.write_all(&bytes).await.map_err(|cause| attempt.failed(cause))?;
        if received >= size || bytes.len() < CHUNK {
            break;
        }
        while asked < size && answers.len() < PIECES_IN_FLIGHT {
            answers.push_back(ask(mux, attempt, FileAction::Read { offset: asked }));
            asked += CHUNK as u64;
        }
    }
    Ok(received)
}

pub(super) async fn list(mux: &Mux, folder: &Path) -> Result<Vec<Entry>> {
    let attempt = Attempt { verb: "list", path: folder };
    let mut listing = Listing::of(attempt);
    let mut skip = 0;
    for _ in 0..MAX_PAGES {
        let FileAnswer::Listing { entries, next } =
            ask(mux, attempt, FileAction::List { skip }).await?
        else {
            return Err(attempt.bad_answer());
        };
        entries.into_iter().try_for_each(|listed| listing.add(listed))?;
        match next {
            Some(position) => skip = position,
            None => return Ok(listing.entries),
        }
    }
    Err(attempt.refuse("it holds too many names"))
}

/// The request is sent at once, before the future is awaited.
fn ask<'a>(
    mux: &'a Mux,
    attempt: Attempt<'a>,
    action: FileAction,
) -> impl Future<Output = Result<FileAnswer>> + 'a {
    let answer = mux.ask(attempt.path.into(), action);
    async move {
        match answer.await? {
            FileAnswer::NotRegular => Err(attempt.not_regular()),
            FileAnswer::Failed { errno } => {
                Err(attempt.failed(io::Error::from_raw_os_error(errno)))
            }
            answer => Ok(answer),
        }
    }
}
