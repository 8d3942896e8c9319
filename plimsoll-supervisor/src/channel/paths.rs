//! Files at any path. Each request is carried out behind the wall, by a process that is run like a command.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_core::backend::{FileReply, FileRequest, Process};
use plimsoll_core::internal::timeout;
use plimsoll_core::{Command, Error, Output, Result, Termination};

use super::command::{self, CommandHandle};
use super::file_error::Attempt;
use super::listing::{self, Listing};
use super::mux::{Mux, closed};
use super::write_back;
use crate::wire::{self, CHUNK, Exec, HEADER, Listed, NOT_REGULAR, PathAction, PathRequest};

/// The code can stop that process, which must not hold the caller. Removing a large tree is silent too.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_LISTING_BYTES: u64 = 48 << 20;

/// Why a request has no reply.
pub(super) enum Failure {
    Other(Error),
    /// The sandbox passed its memory limit meanwhile, and has to recover.
    OutOfMemory(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Other(error)
    }
}

pub(super) async fn access(
    mux: &Arc<Mux>,
    user: Option<&str>,
    path: &Path,
    request: FileRequest<'_>,
) -> Result<FileReply, Failure> {
    let attempt = Attempt { verb: request.verb(), path };
    let (action, input, max_output): (_, &[u8], _) = match request {
        FileRequest::Read { offset, length, .. } => {
            (PathAction::Read { offset, length }, &[], length)
        }
        FileRequest::Write { bytes, executable, .. } => {
            (PathAction::Write { executable }, bytes, 0)
        }
        FileRequest::List => (PathAction::List, &[], MAX_LISTING_BYTES),
        FileRequest::Stat => (PathAction::Stat, &[], CHUNK as u64),
        FileRequest::CreateDir => (PathAction::MakeFolder, &[], 0),
        FileRequest::Remove { recursive: is_recursive, .. } => {
            (PathAction::Remove { is_recursive }, &[], 0)
        }
        FileRequest::Rename { to, .. } => (PathAction::Rename { to: to.into() }, &[], 0),
        _ => return Err(attempt.refuse("this version cannot do that").into()),
    };
    let exec = Exec {
        path_request: Some(PathRequest { path: path.into(), action }),
        user: user.map(Into::into),
        ..Exec::default()
    };
    let command =
        user.into_iter().fold(Command::new("sandbox-files").timeout(TOTAL_TIMEOUT), Command::user);
    let mark = mux.write_back.mark();
    let process = command::spawn(mux, &command, exec).await?;
    let output = exchange(&process, attempt, input, max_output).await?;
    let mut exit = process.wait().await;
    if let FileRequest::Write { .. } = request {
        process.review(&mut exit).await;
    }
    check(attempt, exit.termination)?;
    let is_change =
        !matches!(request, FileRequest::Read { .. } | FileRequest::List | FileRequest::Stat);
    if is_change {
        write_back::as_error(&write_back::run(mux, mark).await)?;
    }

    Ok(match request {
        FileRequest::Read { .. } => FileReply::Content(output),
        FileRequest::List => {
            let mut listing = Listing::of(attempt);
            let mut rest = &output[..];
            while !rest.is_empty() {
                listing.add(take_frame(&mut rest).ok_or_else(|| attempt.bad_answer())?)?;
            }
            FileReply::Entries(listing.entries)
        }
        FileRequest::Stat => {
            let listed = take_frame(&mut &output[..]).ok_or_else(|| attempt.bad_answer())?;
            FileReply::Entries(vec![listing::entry(path.into(), listed)])
        }
        _ => FileReply::Done,
    })
}

async fn exchange(
    process: &CommandHandle,
    attempt: Attempt<'_>,
    input: &[u8],
    max_output: u64,
) -> Result<Vec<u8>> {
    let stalled = || attempt.refuse(format!("the sandbox gave no answer for {IDLE_TIMEOUT:?}"));
    for chunk in input.chunks(CHUNK) {
        // If it takes no more, its exit status says why.
        if timeout(IDLE_TIMEOUT, process.write(chunk)).await.ok_or_else(stalled)?.is_err() {
            break;
        }
    }
    process.close_stdin();
    let mut output = Vec::new();
    while let Some(piece) = timeout(IDLE_TIMEOUT, process.read()).await.ok_or_else(stalled)? {
        let (Output::Stdout(bytes) | Output::Stderr(bytes)) = piece;
        if (output.len() + bytes.len()) as u64 > max_output {
            return Err(attempt.refuse("the sandbox's answer is too long"));
        }
        output.extend(bytes);
    }
    Ok(output)
}

fn check(attempt: Attempt<'_>, termination: Termination) -> Result<(), Failure> {
    let stopped = || attempt.refuse(format!("it was {termination}"));
    Err(match termination {
        Termination::Exited { code: 0 } => return Ok(()),
        Termination::Exited { code } if code == NOT_REGULAR.into() => attempt.not_regular().into(),
        Termination::Exited { code } => attempt.failed(io::Error::from_raw_os_error(code)).into(),
        Termination::DiskLimit => attempt.failed(io::ErrorKind::StorageFull.into()).into(),
        Termination::MemoryLimit => Failure::OutOfMemory(stopped()),
        Termination::Cancelled | Termination::SandboxLost => closed().into(),
        _ => stopped().into(),
    })
}

fn take_frame(rest: &mut &[u8]) -> Option<Listed> {
    let header = rest.split_off(..HEADER)?.try_into().ok()?;
    wire::parse(rest.split_off(..wire::frame_length(header)?)?)
}
