//! A session's methods for files.
//!
//! A name in the working folder is served by the supervisor, which follows no link. Any other path is served
//! behind the wall, with the code's own view and permissions.

use std::path::{Path, PathBuf};

use super::expiry::BusyGuard;
use super::files::check_fits;
use super::handle::Session;
use crate::backend::{FileReply, FileRequest};
use crate::error::{Error, ErrorKind, Result, Setting};
use crate::hooks::{Crossing, Direction};
use crate::isolation::Control;
use crate::message;
use crate::os::run_blocking;
use crate::request::{Entry, EntryKind, Name};
use crate::text::units::Size;

/// Linux's own bound, without the NUL.
const MAX_PATH_BYTES: usize = 4095;
/// The caller holds what it reads in memory. With little scratch space, it can still read this much of a grant.
const MIN_READ_LIMIT: u64 = 64 << 20;
/// A read that ends within this many bytes takes one request.
const SHORT_READ_BYTES: u64 = 1 << 20;

impl Session {
    /// The folder that commands start in, as the code sees it: the working folder, or [`Spec::cwd`](crate::Spec::cwd).
    pub fn cwd(&self) -> PathBuf {
        let mut folder = self.instance.working_folder().to_owned();
        folder.extend(&self.spec.defaults.cwd);
        folder
    }

    /// Writes a file, with any missing parent folders.
    ///
    /// In this method and the other ones for files, a relative path starts from the working folder. An absolute
    /// one can be any that the code can reach, and is used as the code's user. [`Error::io_kind`] tells the
    /// failures apart.
    pub async fn write_file(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.write(name.as_ref(), bytes.as_ref(), false).await
    }

    /// Like [`write_file`](Session::write_file), for a file that can be executed.
    pub async fn write_program(
        &self,
        name: impl AsRef<Path>,
        bytes: impl AsRef<[u8]>,
    ) -> Result<()> {
        self.write(name.as_ref(), bytes.as_ref(), true).await
    }

    /// Reads a regular file. An absolute path is read as by [`read_range`](Session::read_range). A relative one
    /// follows no link.
    pub async fn read_file(&self, name: impl AsRef<Path>) -> Result<Vec<u8>> {
        if self.is_served_behind_wall(name.as_ref()) {
            return self.read_range(name, 0, u64::MAX).await;
        }
        let (_busy, mut bytes) = (self.expiry.busy()?, Vec::new());
        self.working_folder()
            .get(&Name::of_file(name)?, self.spec.limits.disk(), &mut bytes)
            .await?;
        self.log_read().await?;
        Ok(bytes)
    }

    /// Reads `length` bytes of a regular file from `offset` on, or fewer if it ends before. Links are followed.
    ///
    /// One call gives at most the limit on scratch space, or 64 MiB if that is more.
    pub async fn read_range(
        &self,
        path: impl AsRef<Path>,
        offset: u64,
        length: u64,
    ) -> Result<Vec<u8>> {
        let (path, limit) =
            (self.locate(path.as_ref())?, self.spec.limits.disk().max(MIN_READ_LIMIT));
        let _busy = self.allow(&path, FileRequest::Read { offset, length }).await?;
        let read = |offset, length| self.read_part(&path, offset, length);
        let too_long = || {
            let why = format!(
                "cannot read {path:?}: it is longer than {}. Read a range, or raise ",
                Size(limit)
            );
            Error::from_message(ErrorKind::FileTransfer, message![why, Setting::DISK]).nothing_ran()
        };
        let mut bytes = read(offset, length.min(SHORT_READ_BYTES)).await?;
        if length > SHORT_READ_BYTES && bytes.len() as u64 == SHORT_READ_BYTES {
            if length > limit && !read(offset.saturating_add(limit), 1).await?.is_empty() {
                return Err(too_long());
            }
            bytes = read(offset, length.min(limit.saturating_add(1))).await?;
        }
        if bytes.len() as u64 > limit {
            return Err(too_long());
        }
        self.digest(Direction::Out, &path, &bytes);
        self.log_read().await?;
        Ok(bytes)
    }

    /// Lists one folder, by name. `"."` is the working folder.
    pub async fn list(&self, folder: impl AsRef<Path>) -> Result<Vec<Entry>> {
        let folder = folder.as_ref();
        let mut entries = if self.is_served_behind_wall(folder) {
            entries(self.access(folder, FileRequest::List).await?)?
        } else {
            let _busy = self.expiry.busy()?;
            self.instance.list(&Name::new(folder)?).await?
        };
        entries.sort_by(|a, b| a.path().cmp(b.path()));
        Ok(entries)
    }

    /// What is at this path. Links are followed, and only [`list`](Session::list) describes them.
    #[doc(alias = "metadata")]
    pub async fn stat(&self, path: impl AsRef<Path>) -> Result<Entry> {
        entries(self.access(path.as_ref(), FileRequest::Stat).await?)?.pop().ok_or_else(wrong_reply)
    }

    /// Makes a folder, with any missing parents. It may exist already.
    pub async fn create_dir(&self, path: impl AsRef<Path>) -> Result<()> {
        self.access(path.as_ref(), FileRequest::CreateDir).await.map(drop)
    }

    /// Removes a file, a link or an empty folder.
    pub async fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        self.access(path.as_ref(), FileRequest::Remove { recursive: false }).await.map(drop)
    }

    /// Like [`remove`](Session::remove), and a folder goes with all that it holds. Links are not followed.
    pub async fn remove_all(&self, path: impl AsRef<Path>) -> Result<()> {
        self.access(path.as_ref(), FileRequest::Remove { recursive: true }).await.map(drop)
    }

    /// Renames a file, a link or a folder, within one file system. It replaces a file at `to`.
    pub async fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let to = &self.locate(to.as_ref())?;
        self.access(from.as_ref(), FileRequest::Rename { to }).await.map(drop)
    }

    async fn write(&self, name: &Path, mut bytes: &[u8], executable: bool) -> Result<()> {
        if self.is_served_behind_wall(name) {
            self.access(name, FileRequest::Write { bytes, executable }).await?;
            self.digest(Direction::In, name, bytes);
            return Ok(());
        }
        let (_busy, size) = (self.expiry.busy()?, bytes.len() as u64);
        check_fits(size, self.spec.limits.disk())?;
        let entry = Entry::new(Name::of_file(name)?, EntryKind::File { size, executable });
        self.working_folder().put(&entry, &mut bytes).await
    }

    async fn access(&self, path: &Path, request: FileRequest<'_>) -> Result<FileReply> {
        let path = self.locate(path)?;
        let _busy = self.allow(&path, request).await?;
        self.request(&path, request).await
    }

    /// The supervisor cannot act with another user's permissions.
    fn is_served_behind_wall(&self, path: &Path) -> bool {
        path.has_root() || self.spec.defaults.user.is_some()
    }

    async fn request(&self, path: &Path, request: FileRequest<'_>) -> Result<FileReply> {
        match &self.spec.defaults.user {
            Some(user) => self.instance.access_as(user, path, request).await,
            None => self.instance.access(path, request).await,
        }
    }

    async fn read_part(&self, path: &Path, offset: u64, length: u64) -> Result<Vec<u8>> {
        match self.request(path, FileRequest::Read { offset, length }).await? {
            FileReply::Content(bytes) => Ok(bytes),
            _ => Err(wrong_reply()),
        }
    }

    /// Checks `path`, and starts a relative one from the working folder.
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        let whole = self.instance.working_folder().join(path);
        let why = match whole.as_os_str().as_encoded_bytes() {
            _ if path.as_os_str().is_empty() => "is empty: name a file or a folder",
            bytes if bytes.len() > MAX_PATH_BYTES => {
                "is longer than the 4095 bytes that Linux takes"
            }
            bytes if bytes.contains(&0) => "has a NUL byte in it",
            _ => return Ok(whole),
        };
        Err(Error::invalid(format!("the path {why}")))
    }

    /// Holds the request to the sandbox's controls and its class, and has it logged.
    async fn allow(&self, path: &Path, request: FileRequest<'_>) -> Result<BusyGuard> {
        let allowed = async {
            let busy = self.expiry.busy()?;
            self.allow_control(&Control::FILE_ACCESS)?;
            let mut paths = vec![path.to_owned()];
            if let FileRequest::Rename { to } = request {
                paths.push(to.to_owned());
            }
            let user = self.spec.defaults.user.clone();
            self.observers.cross(Crossing::File { action: request.verb(), paths, user }).await?;
            Ok(busy)
        };
        self.observed(allowed.await).await
    }

    fn digest(&self, direction: Direction, path: &Path, bytes: &[u8]) {
        if let Some(audit) = &self.observers.audit {
            let mut file = audit.transfer(direction);
            file.saw(bytes);
            file.finish(path);
        }
    }

    async fn log_read(&self) -> Result<()> {
        let Some(audit) = self.observers.audit.clone() else { return Ok(()) };
        run_blocking(move || audit.file_was_read()).await
    }
}

fn entries(reply: FileReply) -> Result<Vec<Entry>> {
    match reply {
        FileReply::Entries(entries) => Ok(entries),
        _ => Err(wrong_reply()),
    }
}

fn wrong_reply() -> Error {
    Error::new(ErrorKind::FileTransfer, "the backend's reply does not fit the request for a file")
}
