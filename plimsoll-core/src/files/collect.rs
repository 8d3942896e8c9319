use std::path::{Path, PathBuf};
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use tokio::fs;
use tokio::io::AsyncWriteExt;

use super::pattern::Pattern;
use super::{EntryKind, MOST_ENTRIES, Name};
use crate::grant::lookup_failed;
use crate::sandbox::Instance;
use crate::{Error, ErrorKind, Result};

/// A file that was taken out of the working folder.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CollectedFile {
    /// Its path from the working folder. The code chose it.
    pub name: PathBuf,
    /// Its length in bytes.
    pub size: u64,
    /// Its content, unless it was written to a host folder.
    pub bytes: Option<Vec<u8>>,
}

/// A file or folder that could not be collected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Uncollected {
    /// Its path from the working folder, as lossy text. The code chose it.
    pub name: String,
    /// Why not.
    pub reason: String,
}

/// What a request takes out of the working folder.
pub(crate) struct Collection {
    patterns: Vec<Pattern>,
    into: Option<PathBuf>,
    /// Sparse files and hard links can claim far more than the sandbox could store.
    room: u64,
}

impl Collection {
    pub(super) fn new(globs: &[String], into: Option<PathBuf>, disk: u64) -> Result<Collection> {
        let patterns = globs.iter().map(|glob| Pattern::anchored(glob)).collect::<Result<_>>()?;
        // Resolved now: by the end of the run, code with a writable grant may have relinked it.
        let into = into.map(|given| {
            let made = std::fs::create_dir_all(&given).and_then(|()| given.canonicalize());
            made.map_err(|cause| lookup_failed("collect into", &given, cause))
        });
        Ok(Collection { patterns, into: into.transpose()?, room: disk })
    }

    /// Nothing here fails the run: the command's result matters more than one file.
    pub(crate) async fn take_from(
        mut self,
        instance: &dyn Instance,
    ) -> (Vec<CollectedFile>, Vec<Uncollected>) {
        let (mut files, mut missed) = (Vec::new(), Vec::new());
        let mut miss = |path: &Path, reason: String| {
            let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
            missed.push(Uncollected { name: path.to_string_lossy().into_owned(), reason });
        };
        let mut folders = Vec::from_iter(self.patterns.first().map(|_| Name::default()));
        let mut seen = 0;
        while let Some(folder) = folders.pop() {
            let entries = instance.list(&folder).await.unwrap_or_else(|error| {
                miss(folder.as_path(), error.to_string());
                Vec::new()
            });
            seen += entries.len();
            if seen > MOST_ENTRIES {
                let why = format!("the search stopped after {MOST_ENTRIES} names: narrow the glob");
                miss(folder.as_path(), why);
                break;
            }
            for entry in entries {
                let path = entry.path();
                match *entry.kind() {
                    EntryKind::Folder if self.patterns.iter().any(|p| p.reaches_into(path)) => {
                        folders.push(entry.name);
                    }
                    EntryKind::File { executable, .. }
                        if self.patterns.iter().any(|p| p.matches(path)) =>
                    {
                        match self.take(instance, &entry.name, executable).await {
                            Ok(file) => files.push(file),
                            Err(error) => miss(path, error.to_string()),
                        }
                    }
                    _ => {}
                }
            }
        }
        files.sort_by(|a, b| a.name.cmp(&b.name));
        (files, missed)
    }

    async fn take(
        &mut self,
        instance: &dyn Instance,
        name: &Name,
        executable: bool,
    ) -> Result<CollectedFile> {
        let (size, bytes) = match &self.into {
            Some(folder) => (self.save(instance, name, folder, executable).await?, None),
            None => {
                let mut bytes = Vec::new();
                (instance.get(name, self.room, &mut bytes).await?, Some(bytes))
            }
        };
        self.room = self.room.saturating_sub(size);
        Ok(CollectedFile { name: name.as_path().to_owned(), size, bytes })
    }

    /// Writes beside the target and renames, so a failure loses no file that was there, and a link
    /// that was there is replaced and not followed.
    #[cfg_attr(not(unix), allow(unused_variables, reason = "only Unix has modes"))]
    async fn save(
        &self,
        instance: &dyn Instance,
        name: &Name,
        folder: &Path,
        executable: bool,
    ) -> Result<u64> {
        let target = folder.join(name.as_path());
        let failed = |cause: io::Error| {
            let message = format!("cannot write {target:?}: {cause}");
            Error::new(ErrorKind::FileTransfer, message).with_source(cause)
        };
        make_real_folders(target.parent().unwrap_or(folder)).await.map_err(failed)?;
        let unique = getrandom::u64().map_err(|e| failed(io::Error::other(e.to_string())))?;
        let mut partial = Partial(Some(target.with_file_name(format!(".plimsoll-{unique:016x}"))));
        let path = partial.0.as_deref().unwrap_or(&target);

        let mut options = fs::OpenOptions::new();
        #[cfg(unix)]
        options.mode(if executable { 0o777 } else { 0o666 });
        let mut file = options.write(true).create_new(true).open(path).await.map_err(failed)?;
        let size = instance.get(name, self.room, &mut file).await?;
        file.flush().await.map_err(failed)?;
        fs::rename(path, &target).await.map_err(failed)?;
        partial.0 = None;
        Ok(size)
    }
}

/// A file that is removed unless it was completed.
struct Partial(Option<PathBuf>);

impl Drop for Partial {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            // It may never have been made.
            let _ = std::fs::remove_file(path);
        }
    }
}

/// Makes each folder of `path`, and refuses to pass through a link.
async fn make_real_folders(path: &Path) -> io::Result<()> {
    let mut here = PathBuf::new();
    for part in path.components() {
        here.push(part);
        match fs::symlink_metadata(&here).await {
            Ok(found) if found.is_dir() => {}
            Ok(_) => return Err(io::Error::other(format!("{here:?} is a link or a file"))),
            Err(_) => fs::create_dir(&here).await?,
        }
    }
    Ok(())
}

impl fmt::Debug for CollectedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({} bytes)", self.name, self.size)
    }
}
