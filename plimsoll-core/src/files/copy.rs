use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use super::pattern::Pattern;
use super::{Entry, EntryKind, Input, MOST_ENTRIES, Name, check_fits};
use crate::grant::{Stamp, lookup_failed};
use crate::internal::off_executor;
use crate::sandbox::Instance;
use crate::{Error, Result};

/// Everything that a request puts into the working folder, parents first.
pub(crate) struct Inputs {
    entries: Vec<(Entry, Content)>,
    size: u64,
    disk: u64,
}

enum Content {
    Bytes(Vec<u8>),
    File(PathBuf, Box<Metadata>),
}

impl Inputs {
    pub(super) fn gather(given: Vec<Input>, excludes: &[String], disk: u64) -> Result<Inputs> {
        let excludes: Vec<_> =
            excludes.iter().map(|e| Pattern::floating(e)).collect::<Result<_>>()?;
        let mut inputs = Inputs { entries: Vec::new(), size: 0, disk };
        for input in given {
            match input {
                Input::Bytes { name, bytes } => {
                    let kind = EntryKind::File { size: bytes.len() as u64, executable: false };
                    inputs.add(Entry::new(Name::of_file(name)?, kind), Content::Bytes(bytes))?;
                }
                Input::Host { name, source } => inputs.add_source(name, &source, &excludes)?,
            }
        }
        Ok(inputs)
    }

    pub(crate) async fn send(self, instance: &dyn Instance) -> Result<()> {
        for (entry, content) in self.entries {
            match content {
                Content::Bytes(bytes) => instance.put(&entry, &mut &bytes[..]).await?,
                Content::File(path, seen) => {
                    let file = off_executor(move || {
                        reopen(&path, &seen).map_err(|cause| lookup_failed("copy", &path, cause))
                    });
                    instance.put(&entry, &mut tokio::fs::File::from_std(file.await?)).await?;
                }
            }
        }
        Ok(())
    }

    fn add_source(&mut self, name: Option<PathBuf>, source: &Path, skip: &[Pattern]) -> Result<()> {
        let name = name.map(Name::new).transpose()?;
        let found = source.metadata().map_err(|cause| lookup_failed("copy", source, cause))?;
        if found.is_file() {
            let own_name = Path::new(source.file_name().unwrap_or_default());
            let name = Name::of_file(name.as_ref().map_or(own_name, Name::as_path))?;
            return self.add_found(name, source, found);
        }
        if !found.is_dir() {
            return Err(Error::invalid(format!(
                "cannot copy {source:?}: only folders and regular files can be copied"
            )));
        }

        let top = name.unwrap_or_default();
        if top != Name::default() {
            self.add_found(top.clone(), source, found)?;
        }
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            let here = source.join(&folder);
            let failed = |cause| lookup_failed("copy", &here, cause);
            for child in fs::read_dir(&here).map_err(failed)? {
                let child = child.map_err(failed)?;
                let relative = folder.join(child.file_name());
                if skip.iter().any(|pattern| pattern.matches(&relative)) {
                    continue;
                }
                let (name, found) =
                    (top.as_path().join(&relative), child.metadata().map_err(failed)?);
                if found.is_dir() {
                    folders.push(relative);
                }
                self.add_found(Name::new(name)?, &child.path(), found)?;
            }
        }
        Ok(())
    }

    fn add_found(&mut self, name: Name, path: &Path, found: Metadata) -> Result<()> {
        let modified = found.modified().ok();
        let (kind, content) = if found.is_file() {
            let kind = EntryKind::File { size: found.len(), executable: is_executable(&found) };
            (kind, Content::File(path.to_owned(), Box::new(found)))
        } else if found.is_dir() {
            (EntryKind::Folder, Content::Bytes(Vec::new()))
        } else if found.is_symlink() {
            let target = path.read_link().map_err(|cause| lookup_failed("copy", path, cause))?;
            (EntryKind::Link(target), Content::Bytes(Vec::new()))
        } else {
            return Ok(());
        };
        self.add(Entry::new(name, kind).with_modified(modified), content)
    }

    fn add(&mut self, entry: Entry, content: Content) -> Result<()> {
        if let EntryKind::File { size, .. } = entry.kind() {
            self.size = self.size.saturating_add(*size);
        }
        check_fits(self.size, self.disk)?;
        if self.entries.len() == MOST_ENTRIES {
            return Err(Error::invalid(format!(
                "there are more than {MOST_ENTRIES} files to copy in: leave some out with \
                 --exclude, or grant them with --ro"
            )));
        }
        self.entries.push((entry, content));
        Ok(())
    }
}

/// Opens the file that was seen at `path`, and not one that has been linked in since.
fn reopen(path: &Path, seen: &Metadata) -> io::Result<fs::File> {
    let file = fs::File::open(path)?;
    if Stamp::of_file(&file.metadata()?) != Stamp::of_file(seen) {
        return Err(io::Error::other("it was replaced while it was being copied"));
    }
    Ok(file)
}

#[cfg(unix)]
fn is_executable(file: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(file) & 0o100 != 0
}

#[cfg(not(unix))]
fn is_executable(_: &Metadata) -> bool {
    false
}
