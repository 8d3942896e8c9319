use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::pattern::Pattern;
use super::transfer::WorkingFolder;
use crate::error::{Error, ErrorKind, Result};
use crate::os::{Folder, random_id, run_blocking, timeout};
use crate::outcome::{CollectedFile, Uncollected};
use crate::request::{Entry, EntryKind, GrantIndex, MAX_ENTRIES, Name, lookup_failed};
use crate::resolve::exposed_path;
use crate::text::units::{Size, Time};

/// The code chooses the names, and each can be 4,000 bytes long.
const MAX_NAME_BYTES: usize = 32 << 20;
/// A collection gets this long, and one more second for each [`BYTES_PER_SECOND`] that it may take out.
const BASE_TIMEOUT: Duration = Duration::from_secs(300);
const BYTES_PER_SECOND: u64 = 10 << 20;
/// Two changes to a file within this time can leave it with the same timestamp.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// What a request takes out of the working folder.
pub(crate) struct Collection {
    patterns: Vec<Pattern>,
    into: Option<PathBuf>,
    /// Sparse files and hard links can claim far more than the sandbox could store.
    room: u64,
    max_bytes: u64,
    /// Each file as it was listed when it was last taken.
    taken: HashMap<PathBuf, Entry>,
    /// Files are only noted as taken.
    is_passing_over: bool,
    files: Vec<CollectedFile>,
    missed: Vec<Uncollected>,
}

impl Collection {
    pub(crate) fn new(
        globs: &[String],
        into: Option<PathBuf>,
        disk: u64,
        grants: &GrantIndex,
    ) -> Result<Collection> {
        let patterns = globs.iter().map(|glob| Pattern::anchored(glob)).collect::<Result<_>>()?;
        // Resolved now: by the end of the run, code with a writable grant may have relinked it.
        let into = into.map(|given| {
            let made = match exposed_path("collect into", &given, grants)? {
                Some(real) => Folder::open_real(&real, true).map(|_| real),
                None => std::fs::create_dir_all(&given).and_then(|()| given.canonicalize()),
            };
            made.map_err(|cause| lookup_failed("collect into", &given, cause))
        });
        Ok(Collection {
            patterns,
            into: into.transpose()?,
            room: disk,
            max_bytes: disk,
            taken: HashMap::new(),
            is_passing_over: false,
            files: Vec::new(),
            missed: Vec::new(),
        })
    }

    /// Nothing here fails the run: the command's result matters more than one file.
    pub(crate) async fn take_from(
        &mut self,
        work: WorkingFolder<'_>,
    ) -> (Vec<CollectedFile>, Vec<Uncollected>) {
        self.room = self.max_bytes;
        let limit = BASE_TIMEOUT + Duration::from_secs(self.room / BYTES_PER_SECOND);
        if timeout(limit, self.search(work)).await.is_none() {
            let why = format!("the search stopped after {}: narrow the glob", Time(limit));
            self.miss(Path::new(""), why);
        }
        self.files.sort_by(|a, b| a.name.cmp(&b.name));
        (std::mem::take(&mut self.files), std::mem::take(&mut self.missed))
    }

    /// The files that are there now are collected only once they have changed.
    pub(crate) async fn pass_over(&mut self, work: WorkingFolder<'_>) {
        self.is_passing_over = true;
        self.take_from(work).await;
        self.is_passing_over = false;
        if !self.taken.is_empty() {
            timeout(CLOCK_TICK, std::future::pending::<()>()).await;
        }
    }

    async fn search(&mut self, work: WorkingFolder<'_>) {
        let mut folders = Vec::from_iter(self.patterns.first().map(|_| Name::default()));
        let (mut names, mut name_bytes) = (0, 0);
        while let Some(folder) = folders.pop() {
            let entries = work.instance.list(&folder).await.unwrap_or_else(|error| {
                self.miss(folder.as_path(), error.to_string());
                Vec::new()
            });
            names += entries.len();
            name_bytes += entries.iter().map(Entry::name_bytes).sum::<usize>();
            if names > MAX_ENTRIES || name_bytes > MAX_NAME_BYTES {
                let why = format!(
                    "the search stopped after {MAX_ENTRIES} names, or {} of them: narrow the glob",
                    Size(MAX_NAME_BYTES as u64)
                );
                return self.miss(folder.as_path(), why);
            }
            for entry in entries {
                let path = entry.path();
                let taken = match *entry.kind() {
                    EntryKind::Folder if self.patterns.iter().any(|p| p.reaches_into(path)) => {
                        Name::new(path).map(|name| folders.push(name))
                    }
                    EntryKind::File { size, .. }
                        if entry.modified().is_some() && self.taken.get(path) == Some(&entry) =>
                    {
                        self.room = self.room.saturating_sub(size);
                        Ok(())
                    }
                    EntryKind::File { .. } if self.is_passing_over => {
                        self.taken.insert(path.into(), entry.clone());
                        Ok(())
                    }
                    EntryKind::File { executable, .. }
                        if self.patterns.iter().any(|p| p.matches(path)) =>
                    {
                        let file = async { self.take(work, &Name::new(path)?, executable).await };
                        file.await.map(|file| {
                            self.files.push(file);
                            self.taken.insert(path.into(), entry.clone());
                        })
                    }
                    _ => Ok(()),
                };
                if let Err(error) = taken {
                    self.miss(path, error.to_string());
                }
            }
        }
    }

    fn miss(&mut self, path: &Path, reason: String) {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        self.missed.push(Uncollected { name: path.to_string_lossy().into_owned(), reason });
    }

    async fn take(
        &mut self,
        work: WorkingFolder<'_>,
        name: &Name,
        executable: bool,
    ) -> Result<CollectedFile> {
        let (size, bytes) = match &self.into {
            Some(folder) => (self.save(work, name, folder, executable).await?, None),
            None => {
                let mut bytes = Vec::new();
                (work.get(name, self.room, &mut bytes).await?, Some(bytes))
            }
        };
        self.room = self.room.saturating_sub(size);
        Ok(CollectedFile { name: name.as_path().to_owned(), size, bytes })
    }

    /// Writes beside the target and renames, so a failure loses no file that was there, and a link
    /// that was there is replaced and not followed.
    async fn save(
        &self,
        work: WorkingFolder<'_>,
        name: &Name,
        into: &Path,
        executable: bool,
    ) -> Result<u64> {
        let target = into.join(name.as_path());
        let (partial, file) = run_blocking(move || Partial::create(target, executable)).await?;
        let mut file = tokio::fs::File::from_std(file);
        let size = work.get(name, self.room, &mut file).await?;
        file.flush().await.map_err(|cause| unwritten(&partial.target, cause))?;
        run_blocking(move || partial.complete()).await.map(|()| size)
    }
}

/// A file beside its target, which is removed unless it is completed.
struct Partial {
    folder: Folder,
    name: Option<OsString>,
    target: PathBuf,
}

impl Partial {
    fn create(target: PathBuf, executable: bool) -> Result<(Partial, std::fs::File)> {
        let name = OsString::from(format!(".plimsoll-{}", random_id()?));
        let failed = |cause| unwritten(&target, cause);
        let folder = Folder::open_real(target.parent().unwrap_or(&target), true).map_err(failed)?;
        let file = folder.create_new(&name, executable).map_err(failed)?;
        Ok((Partial { folder, name: Some(name), target }, file))
    }

    fn complete(mut self) -> Result<()> {
        let from = self.name.as_deref().unwrap_or_default();
        let renamed = self.folder.rename(from, self.target.file_name().unwrap_or_default());
        renamed.map_err(|cause| unwritten(&self.target, cause))?;
        self.name = None;
        Ok(())
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            // The caller hears why the file was not completed, which matters more.
            let _ = self.folder.remove_file(name);
        }
    }
}

fn unwritten(target: &Path, cause: io::Error) -> Error {
    Error::new(ErrorKind::FileTransfer, format!("cannot write {target:?}: {cause}"))
        .with_source(cause)
}
