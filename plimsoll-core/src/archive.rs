//! Moves a sandbox's own files as one stream: to a store, from a store, or to another sandbox.
//!
//! Core does not read the stream. The sandbox writes it, so it is bounded in size and in time.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::time::Duration;

use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::time::Instant;

use crate::backend::sandbox::Output;
use crate::backend::{ArchiveTask, Instance, Process};
use crate::error::{Error, ErrorKind, Result, Setting};
use crate::message;
use crate::os::{run_blocking, timeout, timeout_at};
use crate::outcome::Termination;
use crate::text::clip;

/// The code can stop the process that packs, which must not hold the caller.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// Nor must a trickle: each byte adds this much to its time, which makes 250 kB a second.
const TIME_PER_BYTE: Duration = Duration::from_micros(4);
const PIECE_BYTES: u64 = 256 << 10;
const PIECES_IN_FLIGHT: usize = 16;
const MAX_COMPLAINT_BYTES: usize = 8 << 10;
/// `ENOSPC`, with which that process exits if the scratch space is full.
const NO_SPACE: i32 = 28;

/// Bytes of an archive. `None` says that it is whole, so a channel that just closes was cut short.
type Piece = Option<Vec<u8>>;

/// Has `keep`, which may block, read what `packer` prints. Its sandbox has `disk` bytes of scratch space.
pub async fn read_archive<T: Send + 'static>(
    packer: Box<dyn Process>,
    disk: u64,
    keep: impl FnOnce(&mut dyn Read) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, pieces) = mpsc::channel(PIECES_IN_FLIGHT);
    let mut reader = PieceReader { pieces, current: Some(Cursor::default()) };
    let (packed, kept) =
        tokio::join!(pack(packer, disk, sender), run_blocking(move || keep(&mut reader)));
    packed.and(kept)
}

/// Puts the files of a stored archive into a new sandbox.
pub(crate) async fn load(to: &dyn Instance, archive: File) -> Result<()> {
    let (sender, pieces) = mpsc::channel(PIECES_IN_FLIGHT);
    let read = run_blocking(move || {
        loop {
            let mut bytes = Vec::with_capacity(PIECE_BYTES as usize);
            let count = (&archive).take(PIECE_BYTES).read_to_end(&mut bytes).map_err(|cause| {
                Error::new(
                    ErrorKind::FileTransfer,
                    format!("cannot read the stored files: {cause}"),
                )
                .with_source(cause)
            })?;
            if sender.blocking_send((count > 0).then_some(bytes)).is_err() || count == 0 {
                return Ok(());
            }
        }
    });
    let (read, unpacked) = tokio::join!(read, unpack(to, pieces));
    read.and(unpacked)
}

/// Puts the files of `from` into a new sandbox.
pub(crate) async fn copy(from: &dyn Instance, to: &dyn Instance, disk: u64) -> Result<()> {
    let (sender, pieces) = mpsc::channel(PIECES_IN_FLIGHT);
    let packer = from.archive(ArchiveTask::PackAll).await?;
    let (packed, unpacked) = tokio::join!(pack(packer, disk, sender), unpack(to, pieces));
    packed.and(unpacked)
}

/// If the receiver gives up, this returns `Ok`, and the receiver has the error.
async fn pack(process: Box<dyn Process>, disk: u64, to: Sender<Piece>) -> Result<()> {
    // The names can take twice as much as the files.
    let (mut room, mut complaint) = (disk.saturating_mul(3), Vec::new());
    let mut deadline = Instant::now() + IDLE_TIMEOUT;
    while let Some(output) = timeout_at(deadline, process.read()).await.ok_or_else(stalled)? {
        let (Output::Stdout(bytes) | Output::Stderr(bytes)) = &output;
        deadline =
            (deadline + TIME_PER_BYTE * bytes.len() as u32).min(Instant::now() + IDLE_TIMEOUT);
        room = room.checked_sub(bytes.len() as u64).ok_or_else(|| {
            let why = "the sandbox's files are far larger than its scratch space: remove sparse files, or raise ";
            Error::from_message(ErrorKind::FileTransfer, message![why, Setting::DISK])
        })?;
        match output {
            Output::Stderr(bytes) => add_complaint(&mut complaint, &bytes),
            Output::Stdout(bytes) => {
                if to.send(Some(bytes)).await.is_err() {
                    return Ok(());
                }
            }
        }
    }
    finish(&*process, "read the sandbox's files", &complaint).await?;
    let _ = to.send(None).await;
    Ok(())
}

async fn unpack(to: &dyn Instance, mut pieces: Receiver<Piece>) -> Result<()> {
    let process = to.archive(ArchiveTask::Unpack).await?;
    while let Some(bytes) = pieces.recv().await.ok_or_else(stalled)? {
        // If it takes no more, its exit status says why.
        if timeout(IDLE_TIMEOUT, process.write(&bytes)).await.ok_or_else(stalled)?.is_err() {
            break;
        }
    }
    process.close_stdin();
    let mut complaint = Vec::new();
    while let Some(output) = timeout(IDLE_TIMEOUT, process.read()).await.ok_or_else(stalled)? {
        let (Output::Stdout(bytes) | Output::Stderr(bytes)) = output;
        add_complaint(&mut complaint, &bytes);
    }
    finish(&*process, "put the files into the sandbox", &complaint).await
}

fn add_complaint(complaint: &mut Vec<u8>, bytes: &[u8]) {
    complaint.extend(bytes.iter().take(MAX_COMPLAINT_BYTES - complaint.len()));
}

async fn finish(process: &dyn Process, what: &str, complaint: &[u8]) -> Result<()> {
    let mut exit = timeout(IDLE_TIMEOUT, process.wait()).await.ok_or_else(stalled)?;
    process.review(&mut exit).await;
    let why = match exit.termination {
        Termination::Exited { code: 0 } => return Ok(()),
        Termination::Exited { code: NO_SPACE } | Termination::DiskLimit => {
            message!["they do not fit: raise ", Setting::DISK]
        }
        Termination::MemoryLimit => message!["they do not fit in memory: raise ", Setting::MEMORY],
        Termination::Exited { .. } => {
            message![format!("{:?}", clip(String::from_utf8_lossy(complaint).trim(), 500))]
        }
        other => message![format!("that was {other}")],
    };
    Err(Error::from_message(ErrorKind::FileTransfer, message![format!("cannot {what}: "), why]))
}

fn stalled() -> Error {
    Error::new(
        ErrorKind::FileTransfer,
        "the sandbox's files stopped coming: try again once its jobs have ended",
    )
}

/// It blocks. `current` is `None` at the archive's end.
struct PieceReader {
    pieces: Receiver<Piece>,
    current: Option<Cursor<Vec<u8>>>,
}

impl Read for PieceReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(current) = &mut self.current {
            match current.read(buffer)? {
                0 if !buffer.is_empty() => {}
                count => return Ok(count),
            }
            let piece = self.pieces.blocking_recv().ok_or(io::ErrorKind::BrokenPipe)?;
            self.current = piece.map(Cursor::new);
        }
        Ok(0)
    }
}
