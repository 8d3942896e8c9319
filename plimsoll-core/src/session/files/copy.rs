use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::pattern::Pattern;
use super::transfer::WorkingFolder;
use crate::error::{Error, Result, Setting};
use crate::message;
use crate::os::{FileId, Folder, run_blocking};
use crate::request::{Entry, EntryKind, GrantIndex, Input, MAX_ENTRIES, Name, lookup_failed};
use crate::resolve::exposed_path;

/// Everything that a request puts into the working folder, parents first.
pub(crate) struct Inputs {
    entries: Vec<(Entry, Content)>,
    size: u64,
    disk: u64,
}

enum Content {
    Bytes(Vec<u8>),
    File(HostFile),
}

/// A file that is opened only when its turn comes, since there can be more than a process may hold open.
struct HostFile {
    /// As the caller would name it.
    path: PathBuf,
    /// The copied folder that it was found in, and the way from there.
    beneath: Option<(Arc<Folder>, PathBuf)>,
    seen: FileId,
}

impl Inputs {
    pub(crate) fn gather(
        given: Vec<Input>,
        excludes: &[String],
        disk: u64,
        grants: &GrantIndex,
    ) -> Result<Inputs> {
        let excludes: Vec<_> =
            excludes.iter().map(|e| Pattern::floating(e)).collect::<Result<_>>()?;
        let mut inputs = Inputs { entries: Vec::new(), size: 0, disk };
        for input in given {
            match input {
                Input::Bytes { name, bytes } => {
                    let kind = EntryKind::File { size: bytes.len() as u64, executable: false };
                    inputs.add(Entry::new(Name::of_file(name)?, kind), Content::Bytes(bytes))?;
                }
                Input::Host { name, source } => {
                    inputs.add_source(name, &source, &excludes, grants)?
                }
            }
        }
        Ok(inputs)
    }

    pub(crate) async fn send(self, folder: WorkingFolder<'_>, owner: Option<&str>) -> Result<()> {
        for (entry, content) in self.entries {
            match content {
                Content::Bytes(bytes) => folder.put(&entry, &mut &bytes[..]).await?,
                Content::File(file) => {
                    let file = run_blocking(move || {
                        file.open().map_err(|cause| lookup_failed("copy", &file.path, cause))
                    });
                    folder.put(&entry, &mut tokio::fs::File::from_std(file.await?)).await?;
                }
            }
            if let Some(user) = owner {
                folder.instance.give(entry.path(), user).await?;
            }
        }
        Ok(())
    }

    fn add_source(
        &mut self,
        name: Option<PathBuf>,
        source: &Path,
        skip: &[Pattern],
        grants: &GrantIndex,
    ) -> Result<()> {
        let name = name.map(Name::new).transpose()?;
        let failed = |cause| lookup_failed("copy", source, cause);
        let real = exposed_path("copy", source, grants)?;
        let found = match real.as_deref().and_then(|real| real.parent().zip(real.file_name())) {
            Some((folder, last)) => {
                Folder::open_real(folder, false).and_then(|folder| folder.metadata(last))
            }
            None => source.metadata(),
        };
        let found = found.map_err(failed)?;
        if !found.is_file() && !found.is_dir() {
            return Err(Error::invalid(format!(
                "cannot copy {source:?}: only folders and regular files can be copied"
            )));
        }
        if found.is_file() {
            let own_name = Path::new(source.file_name().unwrap_or_default());
            let name = Name::of_file(name.as_ref().map_or(own_name, Name::as_path))?;
            return self.add_file(name, source.into(), None, &found);
        }

        let top = name.unwrap_or_default();
        if top != Name::default() {
            self.add_bare(top.clone(), EntryKind::Folder, &found)?;
        }
        // The links in the path that the caller named are followed once, and no other ever is.
        let root =
            real.map_or_else(|| Folder::open(source), |real| Folder::open_real(&real, false));
        let root = Arc::new(root.map_err(failed)?);
        let mut pending = vec![PathBuf::new()];
        while let Some(here) = pending.pop() {
            let failed = |cause| lookup_failed("copy", &source.join(&here), cause);
            let folder = root.open_beneath(&here).map_err(failed)?;
            for child in folder.names().map_err(failed)? {
                let child = child.map_err(failed)?;
                let relative = here.join(&child);
                if skip.iter().any(|pattern| pattern.matches(&relative)) {
                    continue;
                }
                let name = Name::new(top.as_path().join(&relative))?;
                let found = folder.metadata(&child).map_err(failed)?;
                if found.is_file() {
                    self.add_file(
                        name,
                        source.join(&relative),
                        Some((root.clone(), relative)),
                        &found,
                    )?;
                } else if found.is_dir() {
                    self.add_bare(name, EntryKind::Folder, &found)?;
                    pending.push(relative);
                } else if found.is_symlink() {
                    let target = folder.read_link(&child).map_err(failed)?;
                    self.add_bare(name, EntryKind::Link(target), &found)?;
                }
            }
        }
        Ok(())
    }

    fn add_file(
        &mut self,
        name: Name,
        path: PathBuf,
        beneath: Option<(Arc<Folder>, PathBuf)>,
        found: &Metadata,
    ) -> Result<()> {
        let kind = EntryKind::File { size: found.len(), executable: is_executable(found) };
        let entry = Entry::new(name, kind).with_modified(found.modified().ok());
        self.add(entry, Content::File(HostFile { path, beneath, seen: FileId::of_file(found) }))
    }

    fn add_bare(&mut self, name: Name, kind: EntryKind, found: &Metadata) -> Result<()> {
        let entry = Entry::new(name, kind).with_modified(found.modified().ok());
        self.add(entry, Content::Bytes(Vec::new()))
    }

    fn add(&mut self, entry: Entry, content: Content) -> Result<()> {
        if let EntryKind::File { size, .. } = entry.kind() {
            self.size = self.size.saturating_add(*size);
        }
        check_fits(self.size, self.disk)?;
        if self.entries.len() == MAX_ENTRIES {
            return Err(Error::invalid_setting(message![
                format!("there are more than {MAX_ENTRIES} files to copy in: leave some out with "),
                Setting::EXCLUDE,
                ", or grant them with ",
                Setting::READ_ONLY
            ]));
        }
        self.entries.push((entry, content));
        Ok(())
    }
}

impl HostFile {
    /// Opens the file that was seen, and not one that has taken its name since.
    fn open(&self) -> io::Result<File> {
        let file = match &self.beneath {
            None => Folder::open_named_file(&self.path)?,
            Some((root, way)) => {
                let folder = root.open_beneath(way.parent().unwrap_or(way))?;
                folder.open_file(way.file_name().unwrap_or_default())?
            }
        };
        if FileId::of_file(&file.metadata()?) != self.seen {
            return Err(io::Error::other("it was replaced while it was being copied"));
        }
        Ok(file)
    }
}

#[cfg(unix)]
fn is_executable(file: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::mode(file) & 0o100 != 0
}

#[cfg(not(unix))]
fn is_executable(_: &Metadata) -> bool {
    false
}

pub(crate) fn check_fits(size: u64, disk: u64) -> Result<()> {
    if size <= disk {
        return Ok(());
    }
    Err(Error::invalid_setting(message![
        format!("the files to copy in do not fit in {disk} bytes of scratch space: raise "),
        Setting::DISK,
        ", leave some out with ",
        Setting::EXCLUDE,
        ", or grant them with ",
        Setting::READ_ONLY,
    ]))
}
