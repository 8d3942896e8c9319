//! Files into and out of the working folder, one bounded piece at a time.

use std::io;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use plimsoll_core::backend::Name;
use plimsoll_core::internal::Message;
use plimsoll_core::{Entry, EntryKind, Error, ErrorKind, Result, Setting, message};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::mux::Mux;
use crate::wire::{CHUNK, FileAction, FileAnswer, HostMessage, Listed, ListedKind};

const MAX_LISTED: usize = 200_000;
const MAX_NAME_BYTES: usize = 32 << 20;
const MAX_PAGES: usize = 64;

pub(super) async fn put(
    mux: &Mux,
    entry: &Entry,
    content: &mut (dyn AsyncRead + Send + Unpin),
) -> Result<()> {
    let request = Request { mux, verb: "write", name: entry.path() };
    let (size, executable) = match entry.kind() {
        EntryKind::File { size, executable } => (*size, *executable),
        EntryKind::Folder => return request.ask(FileAction::MakeFolder).await.map(drop),
        EntryKind::Link(target) => {
            return request.ask(FileAction::MakeLink { target: target.clone() }).await.map(drop);
        }
        _ => return Err(request.refuse("this version cannot make such a file")),
    };
    let age = entry.modified().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let modified_ns = age.and_then(|age| age.as_nanos().try_into().ok());
    for offset in (0..size.max(1)).step_by(CHUNK) {
        let mut bytes = vec![0; (size - offset).min(CHUNK as u64) as usize];
        content.read_exact(&mut bytes).await.map_err(|cause| request.failed(cause))?;
        request.ask(FileAction::Write { offset, bytes, executable, modified_ns }).await?;
    }
    Ok(())
}

pub(super) async fn get(
    mux: &Mux,
    name: &Path,
    limit: u64,
    sink: &mut (dyn AsyncWrite + Send + Unpin),
) -> Result<u64> {
    let request = Request { mux, verb: "read", name };
    let mut offset = 0;
    loop {
        let FileAnswer::Content { size, bytes } = request.ask(FileAction::Read { offset }).await?
        else {
            return Err(request.bad_answer());
        };
        offset += bytes.len() as u64;
        if size.max(offset) > limit {
            return Err(request.refuse(message![
                "it is larger than the scratch space allows: raise ",
                Setting::DISK
            ]));
        }
        sink.write_all(&bytes).await.map_err(|cause| request.failed(cause))?;
        if offset >= size || bytes.len() < CHUNK {
            return Ok(offset);
        }
    }
}

pub(super) async fn list(mux: &Mux, folder: &Path) -> Result<Vec<Entry>> {
    let request = Request { mux, verb: "list", name: folder };
    let mut all = Vec::new();
    let mut skip = 0;
    let mut name_bytes = 0;
    for _ in 0..MAX_PAGES {
        let FileAnswer::Listing { entries, next } = request.ask(FileAction::List { skip }).await?
        else {
            return Err(request.bad_answer());
        };
        for Listed { name, kind, modified_ns } in entries {
            if Path::new(&name).file_name() != Some(&name) {
                return Err(request.bad_answer());
            }
            // Each name is kept with its whole path, which the sandbox sends only once.
            name_bytes += folder.as_os_str().len() + name.len();
            if let ListedKind::Link { target } = &kind {
                name_bytes += target.as_os_str().len();
            }
            if name_bytes > MAX_NAME_BYTES {
                return Err(request.refuse("the names in it are longer than 32 MiB together"));
            }
            let kind = match kind {
                ListedKind::File { size, executable } => EntryKind::File { size, executable },
                ListedKind::Folder => EntryKind::Folder,
                ListedKind::Link { target } => EntryKind::Link(target),
            };
            let modified = modified_ns.map(|nanos| UNIX_EPOCH + Duration::from_nanos(nanos));
            all.push(Entry::new(Name::new(folder.join(name))?, kind).with_modified(modified));
        }
        match next {
            _ if all.len() > MAX_LISTED => break,
            Some(position) => skip = position,
            None => return Ok(all),
        }
    }
    Err(request.refuse("it holds too many names"))
}

struct Request<'a> {
    mux: &'a Mux,
    verb: &'static str,
    name: &'a Path,
}

impl Request<'_> {
    async fn ask(&self, action: FileAction) -> Result<FileAnswer> {
        match self.mux.ask(|id| HostMessage::File { id, name: self.name.into(), action }).await? {
            FileAnswer::NotRegular => Err(self.refuse("it is not a regular file")),
            FileAnswer::Failed { errno } => Err(self.failed(io::Error::from_raw_os_error(errno))),
            answer => Ok(answer),
        }
    }

    fn failed(&self, cause: io::Error) -> Error {
        let why = match cause.kind() {
            io::ErrorKind::StorageFull if self.verb == "write" => {
                message![format!("{cause}: raise "), Setting::DISK]
            }
            io::ErrorKind::NotADirectory => "a folder on its path is a file or a link".into(),
            io::ErrorKind::UnexpectedEof => "it shrank while it was being copied".into(),
            _ => cause.to_string().into(),
        };
        self.refuse(why).with_source(cause)
    }

    fn bad_answer(&self) -> Error {
        self.refuse("the sandbox's answer makes no sense")
    }

    fn refuse(&self, why: impl Into<Message>) -> Error {
        let Request { verb, name, .. } = self;
        let message = message![format!("cannot {verb} {name:?}: "), why];
        Error::from_message(ErrorKind::FileTransfer, message).nothing_ran()
    }
}
