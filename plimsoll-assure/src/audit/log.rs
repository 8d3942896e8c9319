//! Appending. A writer takes the file's lock and reads only its last line, so the cost stays flat.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ed25519_dalek::SigningKey;
use plimsoll_core::{Error, ErrorKind, Result};

use super::event::{Entry, Event};
use super::group_commit::GroupCommit;
use super::keys;
use super::line::{self, Line, MAX_LINE_BYTES};
use crate::file_cache::FileCache;
use crate::{digest, os};

const LOCK_TIMEOUT: Duration = Duration::from_secs(20);
const START_ANEW: &str = "Keep it under another name, and a new log begins";

/// All of its methods block.
#[derive(Debug)]
pub(crate) struct Log {
    pub(crate) path: PathBuf,
    pub(crate) key: Option<PathBuf>,
    parsed_key: FileCache<SigningKey>,
    commits: GroupCommit,
}

/// Where a line was written.
#[derive(Clone, Copy)]
pub(crate) struct Receipt {
    at: u64,
    length: usize,
}

impl Log {
    pub(crate) fn new(path: PathBuf, key: Option<PathBuf>) -> Log {
        Log { path, key, parsed_key: FileCache::default(), commits: GroupCommit::default() }
    }

    pub(crate) fn key(&self) -> io::Result<Option<SigningKey>> {
        self.key
            .as_deref()
            .map(|path| self.parsed_key.get(path, || keys::read_private(path)))
            .transpose()
    }

    /// A `durable` line is on the disk on return. Any other survives all but a loss of power.
    pub(crate) fn append(&self, entry: &Entry<'_>, durable: bool) -> Result<Receipt> {
        self.try_append(entry, durable).map_err(|cause| {
            let message = format!("cannot write the audit log {:?}: {cause}", self.path);
            Error::new(ErrorKind::AuditFailed, message).with_source(cause)
        })
    }

    pub(crate) fn read_back(&self, receipt: Receipt) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; receipt.length];
        os::read_at(&File::open(&self.path)?, &mut bytes, receipt.at).map(|()| bytes)
    }

    fn try_append(&self, entry: &Entry<'_>, durable: bool) -> io::Result<Receipt> {
        let key = self.key()?;
        let file = self.open()?;
        lock(&file, File::try_lock)?;
        let appended = append_locked(&file, entry, key.as_ref());
        // Closing would not do: a process that another thread is spawning shares the lock.
        file.unlock()?;
        let receipt = appended?;
        if durable {
            match os::inode(&file.metadata()?) {
                Some(inode) => self.commits.commit(inode, || file.sync_data())?,
                None => file.sync_data()?,
            }
        }
        if let Some(folder) = self.path.parent().filter(|_| receipt.at == 0) {
            File::open(folder)?.sync_all()?;
        }
        Ok(receipt)
    }

    fn open(&self) -> io::Result<File> {
        let open = || os::with_mode(0o640)?.read(true).append(true).create(true).open(&self.path);
        let file = open().or_else(|_| {
            if let Some(folder) = self.path.parent() {
                os::make_folder(folder)?;
            }
            open()
        })?;
        match file.metadata()?.is_file() {
            true => Ok(file),
            false => Err(io::Error::other("it is not a regular file")),
        }
    }
}

/// Waits for the lock, but not for ever: its holder may have been stopped.
pub(super) fn lock(file: &File, attempt: fn(&File) -> Result<(), TryLockError>) -> io::Result<()> {
    let began = Instant::now();
    loop {
        match attempt(file) {
            Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_TIMEOUT => {
                let pause =
                    began.elapsed().clamp(Duration::from_micros(50), Duration::from_millis(2));
                std::thread::sleep(pause);
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other("another process has held its lock for 20 seconds"));
            }
            outcome => return Ok(outcome?),
        }
    }
}

fn append_locked(
    mut file: &File,
    entry: &Entry<'_>,
    key: Option<&SigningKey>,
) -> io::Result<Receipt> {
    let mut end = file.metadata()?.len();
    let (whole, rest) = read_tail(file, end)?;
    let mut text = String::new();
    let mut torn = None;
    let last = match Line::open(&rest) {
        Ok(last) => {
            text.push('\n');
            Some(last)
        }
        // No crash leaves a whole object that is wrong.
        Err(why) if serde_json::from_slice::<serde::de::IgnoredAny>(&rest).is_ok() => {
            return Err(io::Error::other(format!("its last line {why}. {START_ANEW}")));
        }
        Err(_) => {
            torn = Some(&rest).filter(|rest| !rest.is_empty());
            let last = (!whole.is_empty()).then(|| Line::open(&whole)).transpose();
            last.map_err(|why| io::Error::other(format!("its last line {why}. {START_ANEW}")))?
        }
    };
    // One log has one signer, or else a forger's unsigned lines could pass for early ones.
    if last.as_ref().is_some_and(|last| last.key != key.map(|key| keys::name(&key.verifying_key())))
    {
        return Err(io::Error::other(format!(
            "it was begun with another `signing_key`. {START_ANEW}"
        )));
    }

    let mut last = last;
    if let Some(torn) = torn {
        let repair = Event::Repair { bytes: torn.len(), digest: digest::of(torn) };
        text = line::seal(&Entry { event: &repair, test: false }, last.as_ref(), key)?;
        last = Line::open(text.as_bytes()).ok();
        end -= torn.len() as u64;
        file.set_len(end)?;
    }
    let sealed = line::seal(entry, last.as_ref(), key)?;
    if sealed.len() > MAX_LINE_BYTES {
        return Err(io::Error::other("the record is longer than 256 KiB"));
    }
    let receipt = Receipt { at: end + text.len() as u64, length: sealed.len() };
    // If what was written cannot be taken back, the next writer repairs it.
    file.write_all((text + &sealed).as_bytes()).inspect_err(|_| drop(file.set_len(end)))?;
    Ok(receipt)
}

/// The last line that has a newline and is not blank, and what follows the last newline.
fn read_tail(file: &File, end: u64) -> io::Result<(Vec<u8>, Vec<u8>)> {
    for window in [4096, 2 * MAX_LINE_BYTES as u64 + 2] {
        let mut tail = vec![0; window.min(end) as usize];
        os::read_at(file, &mut tail, end - window.min(end))?;
        let after_newline = |bytes: &[u8]| bytes.iter().rposition(|b| *b == b'\n').map(|at| at + 1);
        let (lines, rest) = tail.split_at(after_newline(&tail).unwrap_or(0));
        let lines = lines.trim_ascii_end();
        if let Some(start) = after_newline(lines).or((end <= window).then_some(0)) {
            return Ok((lines[start..].to_vec(), rest.to_vec()));
        }
    }
    Err(io::Error::other(format!("its last line is too long for a record. {START_ANEW}")))
}
